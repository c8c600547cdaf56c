"""Runs another model over the stored images, behind the node's own work."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from itertools import batched, chain
from pathlib import Path

from dicom_cad.errors import DicomCadError
from dicom_cad.isolation.child import Child
from dicom_cad.isolation.crew import crew
from dicom_cad.isolation.remote import Remote
from dicom_cad.node.analysis.pool import MEMORY_BYTES
from dicom_cad.node.logs import describe
from dicom_cad.node.storage import work
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.durable import write_durably
from dicom_cad.node.storage.queries.overview import live_workers
from dicom_cad.node.storage.queries.recorded import Recorded, Rejudged
from dicom_cad.node.storage.spool import Spool
from dicom_cad.node.storage.transitions import second_thoughts
from dicom_cad.triage.models import load_model

_LONGEST_PAUSE_SECONDS = 60


class SecondReader:
    """Runs in a child process, at the lowest priority. It writes nothing."""

    def __init__(self, spool: Spool, model: Path, sha256: str) -> None:
        from dicom_cad.imaging.dicom.dicom_file import silence_pydicom

        if sys.platform != "win32":
            os.nice(19)
        silence_pydicom()
        self._spool, self._model = spool, load_model(model)
        if self._model.identity.sha256 != sha256:
            raise DicomCadError("the model file has changed meanwhile")

    def read(self, series: Recorded) -> Rejudged:
        """Judges the very files that the series' result was made from."""
        from dicom_cad.node.analysis.findings import Findings
        from dicom_cad.triage.assess import analyse

        findings = Findings.load(self._spool.result_folder(series.key, str(series.result_key)))
        if not findings.decoded:
            raise DicomCadError("it was set aside, so `dicom-cad retry` must judge it first")
        analysis = analyse(findings.scan(self._spool.image_folder(series.key), series.identity), self._model)
        if analysis.error:
            raise analysis.error
        said = analysis.assessment
        return Rejudged(said.verdict.value, said.probability, said.priority, said.needs_repeat)


def rejudge(
    store: Store,
    series: Sequence[Recorded],
    model: Path,
    sha256: str,
    progress: Callable[[str, int, int], None],
) -> dict[str, str]:
    """Records the model's verdict on each series as it comes. Gives the cause for each that failed."""
    failed = {}

    def judge(child: Child, one: Recorded) -> None:
        _give_way(store)
        reader = Remote[SecondReader](
            child, f"{__name__}:SecondReader", store.spool, model.absolute(), sha256
        )
        try:
            said = reader.within(store.settings.analysis_seconds).read(one)
        except Exception as error:
            failed[one.key] = describe(error)
        else:
            second_thoughts.rejudged(store, one.key, str(one.result_key), sha256, said)

    with crew(judge, min(store.settings.analysts, os.process_cpu_count() or 1), MEMORY_BYTES) as submit:
        batches = (list(map(submit, some)) for some in batched(series, 1000, strict=False))
        for done, task in enumerate(chain.from_iterable(batches), 1):
            task.result()
            progress("Judging again", done, len(series))
    return failed


def revise(store: Store, keys: Sequence[str], model: Path, sha256: str, actor: str) -> int:
    """Has the node make revisions with the model, and deliver them like any others. Gives their number."""
    if keys:
        write_durably(store.spool.model_path(sha256), model.read_bytes())
        if load_model(store.spool.model_path(sha256)).identity.sha256 != sha256:
            raise DicomCadError(f"{model} has changed meanwhile. Run the command again.")
    return second_thoughts.revisions_wanted(store, keys, sha256, actor)


def _give_way(store: Store) -> None:
    """Not for ever: a node that is never idle still has the higher priority."""
    deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
    while work.backlog(store, work.Queue.ANALYSES) and live_workers(store) and time.monotonic() < deadline:
        time.sleep(0.2)
