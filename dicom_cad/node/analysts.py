"""The worker's analyst processes: one always warm, more while there is a backlog."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dicom_cad.imaging.isolation import Child, ChildFailed
from dicom_cad.node import metrics
from dicom_cad.node.logs import log_failure
from dicom_cad.node.settings import Settings
from dicom_cad.node.spool import Spool

START_SECONDS = 120
MEMORY_BYTES = 8 << 30
_BACKLOG_SECONDS = 0.5
_IDLE_SECONDS = 60


class AnalystUnavailable(OSError):
    """No analyst would start. That is no fault of the series at hand."""


def _start(spool: Spool, model: Path | None, library: Path | None) -> None:
    from dicom_cad.node import analyst

    analyst.start(spool, model, library)


def _run(method: str, *arguments: object) -> object:
    from dicom_cad.node import analyst

    return analyst.run(method, *arguments)


class AnalystProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child = Child(memory_bytes=MEMORY_BYTES)
        self._ready = False
        self.used_at: float | None = None

    def warm(self) -> None:
        if self._ready:
            return
        settings = self._settings
        try:
            arguments = Spool(settings.spool_root), settings.model, settings.library
            self._child.call(_start, *arguments, timeout=START_SECONDS)
        except Exception as error:
            log_failure("analyst did not start", error)
            raise AnalystUnavailable from None
        self._ready = True

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of `analyst.Analyst`."""
        self.warm()
        self.used_at = time.monotonic()
        try:
            return self._child.call(_run, method, *arguments, timeout=self._settings.analysis_seconds)
        except ChildFailed:
            self._ready = False
            metrics.RESTARTS.labels("analyst").inc()
            raise

    def close(self) -> None:
        self._child.close()


class Analysts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._changed = threading.Condition()
        self._free: list[AnalystProcess] = []
        self._count = 0
        self._waiting = 0
        self._starting = False
        with self._changed:
            self._grow()

    @contextmanager
    def borrow(self) -> Iterator[AnalystProcess]:
        with self._changed:
            self._waiting += 1
            while not self._changed.wait_for(lambda: self._free, _BACKLOG_SECONDS):
                self._grow()
            self._waiting -= 1
            analyst = self._free.pop()
            if self._waiting > 1:
                self._grow()
        try:
            yield analyst
        finally:
            self._give_back(analyst)

    def preload(self, series_key: str) -> bool:
        """Uses an analyst that has nothing better to do. Tells whether images are left to decode."""
        with self._changed:
            if self._waiting or not self._free:
                return False
            analyst = self._free.pop()
        try:
            return bool(analyst.call("preload", series_key))
        finally:
            self._give_back(analyst)

    def rest(self) -> None:
        """Gives memory back: idle analysts beyond the first end, and the first drops what it holds."""
        with self._changed:
            oldest = self._free[0] if self._free else None
            if not (oldest and oldest.used_at and time.monotonic() - oldest.used_at > _IDLE_SECONDS):
                return
            self._free.remove(oldest)
            if is_spare := self._count > 1:
                self._count -= 1
        if is_spare:
            oldest.close()
            return
        with suppress(ChildFailed, AnalystUnavailable):
            oldest.call("forget")
        oldest.used_at = None
        self._give_back(oldest)

    def _grow(self) -> None:
        if not self._starting and self._count < self._settings.analysts:
            self._starting = True
            self._count += 1
            threading.Thread(target=self._add, args=(self._count > 1,), daemon=True).start()

    def _add(self, is_spare: bool) -> None:
        analyst = AnalystProcess(self._settings)
        with suppress(AnalystUnavailable):
            analyst.warm()
        analyst.used_at = time.monotonic() if is_spare else None
        self._starting = False
        self._give_back(analyst)

    def _give_back(self, analyst: AnalystProcess) -> None:
        with self._changed:
            self._free.append(analyst)
            self._changed.notify()
