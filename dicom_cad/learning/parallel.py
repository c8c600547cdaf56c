"""Spreads work over every core, once there is enough of it to pay for starting processes."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Progress = Callable[[str, int, int], None]
"""Told the stage, how many of its steps are done, and how many there are."""
Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_PROCESSES_SECONDS = 4.0


def spread[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], stage: str, progress: Progress | None = None
) -> list[Result]:
    """`function` of each item, in order. Both must be picklable."""
    report = progress or (lambda *_: None)
    report(stage, 0, len(items))
    results = []
    for result in _results(function, items):
        results.append(result)
        report(stage, len(results), len(items))
    return results


def dismiss_workers() -> None:
    """They would otherwise wait for more work for five minutes, with about 200 MB each."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown()


def _results[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    from threadpoolctl import threadpool_limits

    # Matrices here are small: threads inside BLAS only get in each other's way.
    with threadpool_limits(1):
        start = time.perf_counter()
        for done, item in enumerate(items, 1):
            yield function(item)
            elapsed, left = time.perf_counter() - start, len(items) - done
            if elapsed > 0.3 and left > 1 and elapsed / done * left > WORTH_PROCESSES_SECONDS:
                from joblib import Parallel, delayed

                yield from Parallel(n_jobs=-1, return_as="generator")(map(delayed(function), items[done:]))
                return
