"""Runs the queued work on DBOS.

Each workflow is one step that reads its state from our tables. So its shape never changes, and the next
version of the package can finish what this one began.
"""

from collections.abc import Callable, Mapping

from dbos import DBOS, DBOSPortableJSONSerializer

from dicom_cad.errors import DicomCadError
from dicom_cad.node import wake_up
from dicom_cad.node.analysis.pool import STAND_INS
from dicom_cad.node.logs import log_failure
from dicom_cad.node.storage import work
from dicom_cad.node.storage.database import Store, patiently
from dicom_cad.node.storage.work import Claim, Queue

_POLL_SECONDS = 0.5
_SENDERS_AT_ONCE = 3


class Stalled(DicomCadError):
    """Work is queued, and this process does not start it."""


class Workflows:
    """DBOS, with a workflow for each of the node's queues."""

    def __init__(self, store: Store, node: str, steps: Mapping[Queue, Callable[[Claim], None]]) -> None:
        self._store = store
        self._running: set[str] = set()
        self._passed_over: set[str] = set()
        # Each sender has a partition, so a bulk send leaves room for the first series of another.
        self._each = store.settings.analysts + STAND_INS + 1
        DBOS(
            config={
                "name": work.APPLICATION,
                "application_version": work.APPLICATION_VERSION,
                "executor_id": node,
                "system_database_engine": store.quick_engine,
                "system_database_url": store.quick_engine.url.render_as_string(hide_password=False),
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "notification_listener_polling_interval_sec": 60.0,
                "log_level": "WARNING",
            }
        )
        for queue, step in steps.items():
            self._register(queue, step)
        DBOS.listen_queues(list(steps))
        DBOS.launch()
        DBOS.register_queue(
            Queue.ANALYSES,
            worker_concurrency=_SENDERS_AT_ONCE * self._each,
            partition_worker_concurrency=self._each,
            polling_interval_sec=_POLL_SECONDS,
            on_conflict="always_update",
        )
        DBOS.register_queue(Queue.DELIVERIES, polling_interval_sec=_POLL_SECONDS, on_conflict="always_update")

    def wake(self, queue: str) -> None:
        """Has DBOS look at a queue now."""
        DBOS.wake_queue(queue)

    def take_over(self, node: str) -> int:
        """Runs the workflows that a dead node had begun, and gives their number."""
        return len(DBOS.recover_workflows([node]))

    def resume(self, *, delayed_too: bool) -> None:
        """Replaces workflows that ended without saying what comes next, and if asked those that wait."""
        work.resume(self._store, lambda: _listed("PENDING", "ENQUEUED", "DELAYED"), delayed_too=delayed_too)

    def require_progress(self) -> None:
        """Raises if nothing runs, and a workflow is still queued that was so at the last call."""
        queued = set() if self._running else _listed("ENQUEUED")
        if queued & self._passed_over:
            raise Stalled("queued work is not being started")
        self._passed_over = queued

    def forget_finished(self) -> None:
        """Deletes the records of workflows that have ended, and those of release 0.1.0."""
        ended = _listed("SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED", limit=20_000)
        names = [*ended, *_listed(version="1")]
        for start in range(0, len(names), 200):
            DBOS.delete_workflows(names[start : start + 200])

    def _register(self, queue: Queue, act: Callable[[Claim], None]) -> None:
        def attempt(subject: str, name: str) -> None:
            if claim := work.claim(self._store, queue, subject, name):
                act(claim)

        @DBOS.step(name=f"{queue} step")
        def step(subject: str, name: str) -> None:
            self._running.add(name)
            self._passed_over = set()
            try:
                patiently(lambda: attempt(subject, name))
            except Exception as error:
                # DBOS would store the error's text, which may quote a header. `resume` tries again.
                log_failure("work interrupted", error, queue=queue, subject=subject)
            finally:
                # Only a full partition has anything waiting for this one's place, and a look is costly.
                was_full = len(self._running) >= self._each
                self._running.discard(name)
                if queue is Queue.ANALYSES and was_full:
                    wake_up.send(self._store.settings.data_dir, wake_up.ENDED)

        @DBOS.workflow(name=queue.value)
        def workflow(subject: str, name: str) -> None:
            step(subject, name)


def _listed(*states: str, version: str = work.APPLICATION_VERSION, limit: int | None = None) -> set[str]:
    found = DBOS.list_workflows(
        status=list(states) or None, app_version=version, limit=limit, load_input=False, load_output=False
    )
    return {workflow.workflow_id for workflow in found}
