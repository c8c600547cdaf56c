"""Several children that share one list of work."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

from dicom_cad.isolation.child import Child


@contextmanager
def crew[Item, Result](
    work: Callable[[Child, Item], Result], count: int, memory_bytes: int | None = None
) -> Iterator[Callable[[Item], Future[Result]]]:
    """Gives the function that hands an item to the next free child. Leaving drops what is not yet done."""
    idle = SimpleQueue[Child]()

    def with_a_child(item: Item) -> Result:
        child = idle.get()
        try:
            return work(child, item)
        finally:
            idle.put(child)

    with ThreadPoolExecutor(count) as threads, ExitStack() as children:
        for _ in range(count):
            idle.put(children.enter_context(Child(memory_bytes)))
        try:
            yield lambda item: threads.submit(with_a_child, item)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
