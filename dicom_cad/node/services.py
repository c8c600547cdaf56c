"""The worker and the console as the listener runs them: replaced when they die or hang."""

import logging
import os
import signal
import sys
import threading
from typing import Protocol

from dicom_cad.isolation.child import Child, ChildFailed
from dicom_cad.isolation.remote import Remote
from dicom_cad.loading import leave_out_decoders
from dicom_cad.node.clock import TICK_SECONDS
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.logs import describe, log, start_logging

START_SECONDS = 120
STOP_SECONDS = 35
_LEAST_PATIENCE_SECONDS = 10


class Service(Protocol):
    """What runs in such a process. It is made from the settings, and works on threads of its own."""

    def tick(self) -> None:
        """Raises, or does not return, if the service is no longer doing its work."""

    def stop(self) -> None:
        """Finishes the work in hand."""


class Supervisor:
    """Keeps one service running. `path` names its class as "module:Class"."""

    def __init__(self, name: str, path: str, settings: Settings) -> None:
        self._name, self._patience = name, max(settings.takeover_seconds, _LEAST_PATIENCE_SECONDS)
        self._child = Child(name=path.partition(":")[0], logs=True)
        self._service = Remote[Service](self._child, path, settings)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_running, daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        """Returns at once."""
        self._stopping.set()

    def wait(self) -> None:
        """Ends the process when it has finished its work, or has had its time."""
        self._thread.join(STOP_SECONDS)
        self._child.close()

    def _keep_running(self) -> None:
        from dicom_cad.node import metrics

        pause = 0.0
        while not self._stopping.wait(pause):
            has_started = False
            try:
                self._child.call(_prepare, self._name, timeout=START_SECONDS)
                self._service.within(START_SECONDS).tick()
                has_started = True
                return self._watch()
            except Exception as error:
                self._child.close()
                if has_started or isinstance(error, ChildFailed):
                    metrics.RESTARTS.labels(self._name).inc()
                    log("process died", logging.ERROR, name=self._name, error=describe(error))
                    pause = 0 if has_started else min(pause * 2 + 0.1, 3)
                else:
                    pause = min(pause * 2 + 2, 60)
                    log(f"{self._name} cannot start", logging.ERROR, error=describe(error), again_in=pause)
        return None

    def _watch(self) -> None:
        while not self._stopping.wait(TICK_SECONDS):
            if self._child.pid is None:
                raise ChildFailed("the child process ended")
            self._service.within(self._patience).tick()
        self._service.within(STOP_SECONDS).stop()


def _prepare(name: str) -> None:
    start_logging(name)
    leave_out_decoders()
    if sys.platform != "win32":
        # Receiving comes first: a scanner is waiting on it.
        os.nice(5)
    # Some service managers signal every process, but the listener stops us in order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
