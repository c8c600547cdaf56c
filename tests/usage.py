"""What a program and all its descendants use."""

import threading
import time
from contextlib import suppress

import psutil

MB = 1e6

AS_INSTALLED = {"PYTHONDONTWRITEBYTECODE": ""}
"""For the environment of a timed process: on a user's machine, Python keeps what it has compiled."""


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def total(processes, measure):
    amount = 0
    for process in processes:
        with suppress(psutil.Error):
            amount += measure(process)
    return amount


def cpu_seconds(processes):
    return total(processes, lambda process: sum(process.cpu_times()[:2]))


def resident_mb(processes):
    """Counts a shared library once for each process that has it loaded."""
    return total(processes, lambda process: process.memory_info().rss) / MB


def proportional_mb(processes):
    """PSS, which divides each shared page among its users. Linux only."""
    return total(processes, lambda process: process.memory_full_info().pss) / MB


def wait_until_idle(pid, seconds=0.1):
    """Returns when the family has for so long used no CPU, and is not waiting for any."""
    before = None
    while True:
        processes = family(pid)
        used = cpu_seconds(processes)
        if used == before and not total(processes, lambda process: process.status() == psutil.STATUS_RUNNING):
            return
        before = used
        time.sleep(seconds)


class PeakMemory:
    """The greatest sum of resident memory while the block runs, sampled every 10 ms."""

    def __init__(self, pid, measure=resident_mb):
        self._pid, self._measure = pid, measure
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self.mb = 0

    def __enter__(self):
        self._sampler.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._sampler.join()

    def _sample(self):
        while not self._done.is_set():
            processes = family(self._pid)
            for _ in range(20):
                self.mb = max(self.mb, self._measure(processes))
                if self._done.wait(0.01):
                    return
