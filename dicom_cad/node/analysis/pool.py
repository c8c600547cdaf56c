"""The worker's analyst processes: one while series come, more while there is a backlog, and none at rest."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from dicom_cad.isolation.child import Child
from dicom_cad.isolation.remote import Remote
from dicom_cad.node import metrics
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.logs import log_failure
from dicom_cad.node.storage.spool import Spool
from dicom_cad.node.storage.work import LOOK_BACK

if TYPE_CHECKING:
    from dicom_cad.node.analysis.analyst import Analyst

START_SECONDS = 120
STAND_INS = 2
MEMORY_BYTES = 8 << 30
_BACKLOG_SECONDS = 0.5
_STUCK_SECONDS = 5
_SPARE_SECONDS = 60


class AnalystUnavailable(Exception):
    """No analyst would start. That is no fault of the series at hand."""


class AnalystProcess:
    """One analyst, started again whenever it has died."""

    def __init__(self, settings: Settings) -> None:
        self._seconds = settings.analysis_seconds
        self.child = Child(memory_bytes=MEMORY_BYTES, name="analyst")
        recipe = Spool(settings.spool_root), settings.model, settings.library
        self._remote = Remote["Analyst"](self.child, "dicom_cad.node.analysis.analyst:Analyst", *recipe)
        self.used_at = time.monotonic()
        self.is_alone = False
        """When it was lent, no other was at work or wanted."""

    def ready(self, seconds: float | None = None) -> Analyst:
        """The analyst, for one call within `analysis_seconds` or the time given."""
        if self.child.pid is None:
            if self.child.generation:
                metrics.RESTARTS.labels("analyst").inc()
            try:
                self._remote.within(START_SECONDS).settle_in()
            except Exception as error:
                self.child.close()
                log_failure("analyst did not start", error)
                raise AnalystUnavailable from None
        return self._remote.within(seconds or self._seconds)


class Pool:
    """Lends the analysts out. Senders take turns, and look-backs come last."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._changed = threading.Condition()
        self._free: list[AnalystProcess] = []
        self._borrowed_at: dict[AnalystProcess, float] = {}
        self._waiting: dict[object, str] = {}
        self._served_at: dict[str, float] = {}
        self._count = 0
        self._starting = False

    def warm(self) -> None:
        """Starts an analyst if there is none, and returns at once."""
        with self._changed:
            if not self._count:
                self._grow()

    @contextmanager
    def borrow(self, turn: str) -> Iterator[AnalystProcess]:
        """Waits until an analyst is free and it is this sender's turn."""
        with self._changed:
            self._waiting[place := object()] = turn
            self.warm()
            while not self._changed.wait_for(lambda: self._free and self._next() is place, _BACKLOG_SECONDS):
                self._grow()
            del self._waiting[place]
            analyst = self._free.pop()
            analyst.is_alone = not (self._borrowed_at or self._waiting)
            self._borrowed_at[analyst] = self._served_at[turn] = time.monotonic()
            if len(self._waiting) > 1:
                self._grow()
            self._changed.notify_all()
        try:
            yield analyst
        finally:
            self._give_back(analyst)

    def preload(self, series_key: str) -> bool:
        """Uses an analyst that has nothing better to do. Tells whether images are left to decode."""
        with self._changed:
            if self._waiting or not self._free or self._free[-1].child.pid is None:
                return False
            analyst = self._free.pop()
        try:
            return analyst.ready(_STUCK_SECONDS).preload(series_key)
        finally:
            self._give_back(analyst)

    def rest(self) -> None:
        """Ends an analyst that has lain idle, since each holds as much memory as the rest of the node."""
        with self._changed:
            seconds = min(
                self._settings.analyst_idle_seconds, _SPARE_SECONDS if self._count > 1 else math.inf
            )
            if not self._free or time.monotonic() - self._free[0].used_at < seconds:
                return
            idle = self._free.pop(0)
            self._count -= 1
        idle.child.close()

    def _next(self) -> object:
        def rank(place: object) -> tuple[bool, float]:
            return self._waiting[place] == LOOK_BACK, self._served_at.get(self._waiting[place], 0)

        return min(self._waiting, key=rank)

    def _grow(self) -> None:
        # Those that a hanging series holds do not count, up to a point.
        stuck = sum(time.monotonic() - since > _STUCK_SECONDS for since in self._borrowed_at.values())
        if not self._starting and self._count - min(stuck, STAND_INS) < self._settings.analysts:
            self._starting = True
            self._count += 1
            threading.Thread(target=self._add, daemon=True).start()

    def _add(self) -> None:
        analyst = AnalystProcess(self._settings)
        with suppress(AnalystUnavailable):
            analyst.ready()
        self._starting = False
        self._give_back(analyst)

    def _give_back(self, analyst: AnalystProcess) -> None:
        with self._changed:
            self._borrowed_at.pop(analyst, None)
            analyst.used_at = time.monotonic()
            self._free.append(analyst)
            self._changed.notify_all()
