"""Runs jobs on every core, and gives their outcomes in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

from dicom_cad.cohort.jobs import Job
from dicom_cad.cohort.journal import Journal
from dicom_cad.cohort.work import Outcome, Request, perform
from dicom_cad.isolation.child import Child, ChildFailed

COHORT_JOBS = 8
"""Fewer do not pay for starting processes."""
_JOBS_FOR_A_PROCESS = 4
_JOB_SECONDS = 3600.0
_AHEAD = 64
"""How far the others may run ahead of a slow job, which bounds both memory and the work lost by a stop."""


def run(jobs: Sequence[Job], request: Request, journal: Journal | None = None) -> Generator[Outcome]:
    """The outcome of each job. Those that the journal holds are not worked out again."""
    waiting: deque[tuple[str, Future[Outcome]]] = deque()

    def next_outcome() -> Outcome:
        key, future = waiting.popleft()
        if journal and key:
            journal.keep(key, future.result())
        return future.result()

    with _workers(sum(not job.is_quick for job in jobs), request) as submit:
        for job in jobs:
            key = journal.key(job) if journal else ""
            kept = journal.recall(key) if journal else None
            waiting.append(("", _finished(kept)) if kept else (key, submit(job)))
            while waiting and (len(waiting) > _AHEAD or waiting[0][1].done()):
                yield next_outcome()
        while waiting:
            yield next_outcome()


def _finished(outcome: Outcome) -> Future[Outcome]:
    future: Future[Outcome] = Future()
    future.set_result(outcome)
    return future


@contextmanager
def _workers(jobs: int, request: Request) -> Iterator[Callable[[Job], Future[Outcome]]]:
    if jobs < COHORT_JOBS:
        yield lambda job: _finished(perform(job, request))
        return
    idle: SimpleQueue[Child] = SimpleQueue()

    def perform_apart(job: Job) -> Outcome:
        child = idle.get()
        try:
            return child.call(perform, job, request, timeout=_JOB_SECONDS)
        except ChildFailed as error:
            return Outcome(source=job.source, results=[], error=f"{job.files[0]}: {error}.")
        finally:
            idle.put(child)

    count = min(os.process_cpu_count() or 1, jobs // _JOBS_FOR_A_PROCESS)
    with ThreadPoolExecutor(count) as threads, ExitStack() as children:
        for _ in range(count):
            idle.put(children.enter_context(Child()))
        try:
            yield lambda job: threads.submit(perform_apart, job)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
