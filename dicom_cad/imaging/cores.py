"""Shares the analysis of one head with a second core. The results are the same without it.

A third would add little: between its calls of OpenCV, SimpleITK and BLAS, each thread needs the GIL.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_HELPER: ContextVar[ThreadPoolExecutor | None] = ContextVar("helper", default=None)


@contextmanager
def second_core(is_free: bool) -> Iterator[None]:
    """Within it, `meanwhile` and `each` use another thread."""
    with ThreadPoolExecutor(1) as helper, _HELPER.set(helper if is_free else None):
        yield


def meanwhile[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Offers the work to the other thread. Call what it gives for the result, once."""
    if not (helper := _HELPER.get()):
        return work
    future = helper.submit(partial(_alone, work))
    return lambda: work() if future.cancel() else future.result()


def each[Result](function: Callable[..., Result], *columns: Iterable[Any]) -> list[Result]:
    """As `map`, with each row going to whichever thread is free."""
    rows = iter(list(enumerate(zip(*columns, strict=True))))

    def take_rows() -> dict[int, Result]:
        return {number: function(*row) for number, row in rows}

    others = meanwhile(take_rows)
    results = take_rows() | others()
    return [results[number] for number in range(len(results))]


def _alone[Result](work: Callable[[], Result]) -> Result:
    with _HELPER.set(None):
        return work()
