"""Runs a node. This process is the listener, and supervises the others."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from dicom_cad import __version__, loading
from dicom_cad.errors import DicomCadError
from dicom_cad.isolation.child import Child
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.logs import log, start_logging
from dicom_cad.node.services import Supervisor
from dicom_cad.node.storage import data_dir, work
from dicom_cad.node.storage.durable import write_durably

ASSOCIATION_DRAIN_SECONDS = 20


def serve(settings: Settings, others: Mapping[str, str]) -> None:
    """Runs until SIGTERM or Ctrl-C. `others` names further services, each as "module:Class"."""
    start_logging("listener")
    stop = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if number := getattr(signal, name, None):
            signal.signal(number, lambda *_: stop.set())
    if settings.model:
        model_summary(settings.model)
    with _own_folders(settings):
        with loading.libraries():
            loading.pydicom_for_headers()
            # After the metrics folder is known: prometheus-client reads it when it is imported.
            from dicom_cad.node.ingest.listener import Listener
            from dicom_cad.node.upgrade import open_store

            store = open_store(settings)
            work.client(store.engine)
        listener = Listener(store)
        notice = "research software, not a medical device"
        log("starting", version=__version__, shadow=settings.shadow, notice=notice)
        listener.start()
        services = [Supervisor("worker", "dicom_cad.node.worker:Worker", _with_own_model(settings))]
        services += [Supervisor(name, path, settings) for name, path in others.items()]
        # With a timeout, because Windows delivers no signal during an endless wait.
        while not stop.wait(1):
            pass
        log("draining")
        listener.drain(ASSOCIATION_DRAIN_SECONDS)
        for service in services:
            service.ask_to_stop()
        for service in services:
            service.wait()
        log("stopped")


def _with_own_model(settings: Settings) -> Settings:
    """Analysts start again and again, and a model that is trained over the node's must wait for a restart."""
    if settings.model:
        with suppress(OSError):
            write_durably(copy := settings.data_dir / "served.dcad", settings.model.read_bytes())
            return settings.model_copy(update={"model": copy})
    return settings


def model_summary(path: Path | None) -> str:
    """Raises unless the model may be served. A child tries it, to keep its libraries out of this process."""
    with Child() as child:
        return child.call(_validated_model, path, timeout=120)


def _validated_model(path: Path | None) -> str:
    from dicom_cad.triage.models import load_model
    from dicom_cad.triage.validation import require_validated

    model = load_model(path)
    require_validated(model)
    return f"{model.identity.name} {model.identity.version}, SHA-256 {model.identity.sha256[:12]}"


@contextmanager
def _own_folders(settings: Settings) -> Iterator[None]:
    os.umask(0o077)
    _allow_many_files()
    with ExitStack() as locks:
        # A copy of a data directory has the identity of its database, so only a lock can keep it out.
        for folder in dict.fromkeys(path.resolve() for path in (settings.data_dir, settings.spool_root)):
            data_dir.make_private(folder)
            if settings.database_url and folder != settings.data_dir.resolve():
                continue
            try:
                locks.enter_context(filelock.FileLock(folder / "lock", mode=0o600, timeout=1))
            except filelock.Timeout:
                raise DicomCadError(
                    f"Another node is running in {folder}. Each node needs its own data_dir, and nodes may "
                    "share spool_dir only if they share database_url"
                ) from None
        counters = settings.data_dir.absolute() / "metrics"
        shutil.rmtree(counters, ignore_errors=True)
        counters.mkdir(exist_ok=True)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = os.fspath(counters)
        yield


def _allow_many_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (max(soft, min(4096, hard) if hard > 0 else 4096), hard)
            )
