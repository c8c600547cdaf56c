"""Runs jobs on every core, and gives their outcomes in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext

from dicom_cad.cohort.jobs import Job
from dicom_cad.cohort.journal import Journal
from dicom_cad.cohort.work import Outcome, Request, perform
from dicom_cad.isolation.child import Child, ChildFailed
from dicom_cad.isolation.crew import crew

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


def _workers(jobs: int, request: Request) -> AbstractContextManager[Callable[[Job], Future[Outcome]]]:
    def perform_apart(child: Child, job: Job) -> Outcome:
        try:
            return child.call(perform, job, request, timeout=_JOB_SECONDS)
        except ChildFailed as error:
            return Outcome(source=job.source, results=[], error=f"{job.files[0]}: {error}.")

    if jobs < COHORT_JOBS:
        return nullcontext(lambda job: _finished(perform(job, request)))
    return crew(perform_apart, min(os.process_cpu_count() or 1, jobs // _JOBS_FOR_A_PROCESS))
