"""The worker process: runs the workflows, keeps a heartbeat, and takes over from dead nodes."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from dicom_cad import loading
from dicom_cad.node import wake_up
from dicom_cad.node.analysis.examination import Examiner
from dicom_cad.node.analysis.pool import Pool
from dicom_cad.node.clock import Clock
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.logs import log, log_failure
from dicom_cad.node.storage import data_dir, schema, work
from dicom_cad.node.storage.database import DatabaseDown, Store
from dicom_cad.node.storage.spool import is_key
from dicom_cad.node.storage.transitions import operations, retention
from dicom_cad.node.storage.work import Queue

DRAIN_SECONDS = 30.0
_CROWD_SECONDS = 0.2


class Worker:
    """The service that judges and delivers. The listener's ticks are its only timer."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._store, self._clock = settings, Store(settings), Clock()
        self._node = data_dir.node_id(settings.data_dir)
        self._pool = Pool(settings)
        self._step: float | None = None
        self._seen: dict[str, tuple[float, float]] = {}
        self._done_at: dict[str, float] = {}
        self._background = ThreadPoolExecutor(2)
        self._tasks: dict[str, Future[None]] = {}
        self._troublesome: set[str] = set()

        loading.pydicom_for_headers()
        from dicom_cad.node.delivery.dispatch import deliver
        from dicom_cad.node.delivery.outputs import output_for
        from dicom_cad.node.workflows import Workflows

        for peer in settings.peers:
            output_for(peer)
        self._heartbeat()
        examiner = Examiner(self._store, self._pool, self._clock)
        steps: dict[Queue, Callable[[work.Claim], None]] = {
            Queue.ANALYSES: examiner.run,
            Queue.DELIVERIES: partial(deliver, self._store),
        }
        self._workflows = Workflows(self._store, self._node, steps)
        threading.Thread(target=self._listen, daemon=True).start()
        # The clock may have been stepped while the node was stopped.
        self._workflows.resume(delayed_too=True)
        self._done_at |= {"tidy": time.monotonic() - 595, "verify": time.monotonic()}
        log("worker ready", node=self._node)

    def tick(self) -> None:
        """Does the chores that are due. Raises if the process should be replaced."""
        step = self._clock.tick()
        self._step = (self._step or 0) + step
        try:
            if self._store.spool.free_bytes() < self._settings.min_free_mb << 20:
                self._clock.interrupt()
            if self._is_due("heartbeat", self._settings.takeover_seconds / 6) or step:
                was_stepped = bool(self._step)
                self._heartbeat()
                self._take_over()
                if self._is_due("resume", 30) or was_stepped:
                    self._workflows.resume(delayed_too=was_stepped)
                if self._is_due("progress", 30):
                    self._workflows.require_progress()
        except (OSError, *DatabaseDown) as error:
            self._clock.interrupt()
            log_failure("heartbeat failed", error)
        self._pool.rest()
        if self._is_due("tidy", 600):
            self._in_background("tidy", self._tidy)

    def stop(self) -> None:
        """Finishes what is running or due. A series in its quiet period waits for the next start."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while time.monotonic() < deadline and work.backlog(self._store, *Queue):
            time.sleep(0.05)

    def _is_due(self, chore: str, seconds: float) -> bool:
        if is_due := time.monotonic() - self._done_at.get(chore, -math.inf) >= seconds:
            self._done_at[chore] = time.monotonic()
        return is_due

    def _in_background(self, name: str, task: Callable[[], None]) -> None:
        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = self._background.submit(task)

    def _heartbeat(self) -> None:
        self._store.require_sound()
        others, moment = operations.heartbeat(self._store, self._node, self._step), time.monotonic()
        self._step = 0
        # By our own clock: a node is dead when its heartbeat has not changed while we were watching.
        self._seen = {
            node: self._seen[node] if self._seen.get(node, (None,))[0] == seen_at else (seen_at, moment)
            for node, seen_at in others.items()
        }

    def _take_over(self) -> None:
        for node, (seen_at, since) in self._seen.items():
            if time.monotonic() - since > self._settings.takeover_seconds:
                operations.took_over(self._store, self._node, node, seen_at, self._workflows.take_over(node))

    def _tidy(self) -> None:
        try:
            if self._is_due("verify", 3600):
                schema.verify(self._store)
            self._workflows.forget_finished()
            retention.tidy(self._store)
        except Exception as error:
            log_failure("tidying failed", error)

    def _listen(self) -> None:
        receiver = wake_up.listen(self._settings.data_dir)
        latest, crowded_until, has_ended = ("", 0.0), 0.0, False
        while True:
            # DBOS frees a workflow's place a moment after its step has ended.
            receiver.settimeout(0.02 if has_ended else None)
            message = ""
            with suppress(OSError):
                message = receiver.recv(64).decode(errors="replace")
            if not message:
                self._workflows.wake(Queue.ANALYSES)
                has_ended = False
            elif message in list(Queue):
                self._workflows.wake(message)
                latest = "", 0.0
            elif message == wake_up.ENDED:
                has_ended = True
            elif message == wake_up.REFUSED:
                self._clock.interrupt()
            elif is_key(message):
                self._pool.warm()
                # Decoding ahead pays only for a lone series: receiving several needs the cores.
                moment = time.monotonic()
                if message != latest[0] and moment - latest[1] < _CROWD_SECONDS:
                    crowded_until = moment + _CROWD_SECONDS
                latest = message, moment
                if moment > crowded_until:
                    self._in_background("preload", partial(self._preload, message))

    def _preload(self, key: str) -> None:
        try:
            while key not in self._troublesome and self._pool.preload(key):
                pass
        except Exception:
            self._troublesome = {*list(self._troublesome)[-100:], key}
