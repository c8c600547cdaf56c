"""Runs contenders in turn, so that a slow moment of the machine hits them all, and prints the spread."""

import statistics
import time


def seconds(action):
    """Turns an action into a contender that returns how long it took."""

    def timed():
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return timed


def interleave(contenders, rounds=5):
    """Calls each contender once a round, after one unrecorded round. Each returns its own figure."""
    figures = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            figures[name].append(contender())
    return {name: values[1:] for name, values in figures.items()}


def spread(values, scale=1.0):
    low, middle, high = (scale * v for v in (min(values), statistics.median(values), max(values)))
    return f"{middle:.4g} ({low:.4g} to {high:.4g})"


def show(measure, values, unit, scale=1.0):
    print(f"  {measure}: {spread(values, scale)} {unit}", flush=True)


def show_ratio(measure, numerators, denominators):
    show(measure, [a / b for a, b in zip(numerators, denominators, strict=True)], "times")
