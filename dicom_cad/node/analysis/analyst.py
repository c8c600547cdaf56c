"""Runs in a child process: decodes a series, sees whether it is whole, judges it, and writes the objects."""

import os
import secrets
import sys
import time
from collections import OrderedDict
from dataclasses import replace
from functools import lru_cache
from itertools import batched
from pathlib import Path

from pydicom import dcmread

from dicom_cad import loading
from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.dicom.dicom_file import silence_pydicom
from dicom_cad.imaging.scan import Completeness, Scan
from dicom_cad.imaging.series.assembly import DicomObject, assemble
from dicom_cad.node.analysis.context import amend_report, in_context
from dicom_cad.node.analysis.findings import Findings, save_object
from dicom_cad.node.analysis.images import DECODING_THREADS, best_versions, pixel_digests, read_images
from dicom_cad.node.analysis.jobs import AnalysisFailed, Job, Stage, Wait
from dicom_cad.node.analysis.look_alikes import LookAlikes
from dicom_cad.node.logs import describe
from dicom_cad.node.storage.records import (
    REJECTION,
    Amended,
    Context,
    Judged,
    Outcome,
    Result,
    Skipped,
    Unchanged,
    is_correction,
)
from dicom_cad.node.storage.spool import Spool, key_of
from dicom_cad.reports.dicom import results
from dicom_cad.reports.dicom.identity import identity_digest
from dicom_cad.reports.dicom.options import USUAL_KINDS, Kind, Options, Predecessor, Replaced
from dicom_cad.reports.dicom.rejection import build_rejection
from dicom_cad.reports.dicom.source import filed_headers
from dicom_cad.triage.assess import Analysis, analyse
from dicom_cad.triage.assessment import Verdict
from dicom_cad.triage.models import load_model
from dicom_cad.triage.validation import require_validated
from dicom_cad.triage.visit import Visit

_SERIES_HELD = 2
_PRELOAD_SECONDS = 0.05
_PRELOAD_BYTES = 8 << 20
_other_model = lru_cache(1)(load_model)


class Analyst:
    """All that touches pixels. It reads and writes the spool, and never the database."""

    def __init__(self, spool: Spool, model: Path | None, library: Path | None) -> None:
        self._spool = spool
        self._model = load_model(model)
        require_validated(self._model)
        self._look_alikes = LookAlikes(library)
        self._decoded: OrderedDict[str, dict[str, DicomObject]] = OrderedDict()
        self._latest: tuple[str, Scan, Findings] | None = None

    def settle_in(self) -> None:
        """Makes this process ready for its first series."""
        silence_pydicom()
        with loading.libraries():
            results.warm_up()
        if sys.platform != "win32":
            # Below the worker too, which sends the reports that are ready.
            os.nice(10)

    def preload(self, series_key: str) -> bool:
        """Decodes for a moment while images still arrive, and tells whether there is more to do."""
        held, deadline = self._held(series_key), time.monotonic() + _PRELOAD_SECONDS
        folder = self._spool.image_folder(series_key)
        new = (name for name in self._spool.files(series_key) if name not in held)
        small = (name for name in new if (folder / name).stat().st_size <= _PRELOAD_BYTES)
        for names in batched(small, 2 * DECODING_THREADS, strict=False):
            if time.monotonic() > deadline:
                return True
            held |= read_images(folder, names)
        return False

    def examine(self, job: Job) -> Outcome | Wait:
        """Judges the series, if it is time and if there is anything new in it."""
        if not isinstance(outcome := self._examine(job), Wait):
            self._decoded.pop(job.series.key, None)
        return outcome

    def _examine(self, job: Job) -> Outcome | Wait:
        self._latest, earlier, is_quiet = None, job.earlier, job.stage is Stage.QUIET
        objects = self._read(job)
        if earlier and not objects:
            return Unchanged()
        scan = assemble(objects.values())
        pixels = pixel_digests(scan, list(objects.values()))
        if scan.skipped and not (scan.contested and job.set_aside):
            if not is_quiet:
                return Wait(Stage.QUIET)  # The short echoes of a dual-echo series may have come first.
            return Unchanged() if earlier else Skipped(scan.skipped, pixels, by_header=not job.set_aside)
        is_whole = is_quiet or scan.completeness is Completeness.COUNTED
        seems_whole = scan.completeness is Completeness.CONTIGUOUS or not (scan.doubts or scan.unusable)
        if not (is_whole or job.stage is Stage.SETTLED or (seems_whole and job.came_at_once)):
            return Wait(Stage.SETTLED)
        if not scan.headers:
            raise DicomCadError("none of the series' files can be read")
        if earlier and not _is_news(job, earlier, scan, pixels):
            return Unchanged()
        # The analysis gets their room. It seldom ends in waiting for more, and then they are read again.
        self._decoded.pop(job.series.key, None)
        files = list(objects)
        del objects
        analysis = self._analyse(scan, job)
        verdict, covers_brain = analysis.assessment.verdict, analysis.assessment.whole_brain
        if not (is_whole or verdict is Verdict.ABNORMAL or (seems_whole and covers_brain)):
            return Wait(Stage.QUIET)
        if earlier:
            # A result made from less than the earlier one may add a finding, but never take one back.
            judged = Findings.load(self._spool.result_folder(earlier.series_key, earlier.key)).files
            if len(files) < len(judged) and (verdict is not Verdict.ABNORMAL or earlier.verdict == verdict):
                return Unchanged(lacks_images=True)
            if job.set_aside and earlier.verdict == Verdict.ABNORMAL:
                return Unchanged()
        if verdict is Verdict.SKIPPED:
            if not earlier:
                return Skipped(analysis.assessment.reason, pixels, by_header=False)
            # The earlier report is out there, and only another can take it back.
            analysis = Analysis(replace(analysis.assessment, verdict=Verdict.UNDETERMINED))
        return self._report(job, scan, analysis, files, pixels)

    def build_objects(self, result: Result, requested: set[str]) -> tuple[list[str], str | None]:
        """Writes the objects that follow the readable report. Names them, and why a requested one failed."""
        if self._latest and self._latest[0] == result.key:
            _, scan, findings = self._latest
        else:
            scan, findings = self._as_judged(result)
        self._latest = None
        kinds, failure = [], None
        for kind in Kind:
            if kind is Kind.REPORT or kind not in {*USUAL_KINDS, *requested}:
                continue
            try:
                dataset = results.build(kind, scan, findings.assessment, findings.options)
            except Exception as error:
                if kind in USUAL_KINDS:
                    raise
                dataset, failure = None, f"{kind}: {describe(error)}"
            if dataset:
                save_object(dataset, self._spool.result_path(result.series_key, result.key, kind))
                kinds.append(kind.value)
        return kinds, failure

    def amend(self, result: Result, context: Context, has_gone_out: bool) -> Amended | None:
        """Writes a result again, if what it says of the patient's other images is out of date."""
        return amend_report(self._spool, result, context, has_gone_out)

    def build_rejection(self, result: Result) -> None:
        """Writes the note that takes back the objects of a result."""
        paths = (self._spool.result_path(result.series_key, result.key, kind) for kind in Kind)
        made = [dcmread(path, stop_before_pixels=True) for path in paths if path.exists()]
        if not made:
            raise DicomCadError("the report to be taken back is not in the spool")
        save_object(build_rejection(made), self._spool.result_path(result.series_key, result.key, REJECTION))

    def refile(self, case_id: str, diagnosis: str, result: Result | None) -> str | None:
        """Takes a case out of the library, and adds it again as this result's. Gives its new ID."""
        if not (result and diagnosis):
            return self._look_alikes.refile(case_id, None, "", None)
        scan, findings = self._as_judged(result)
        return self._look_alikes.refile(case_id, scan, diagnosis, findings.assessment)

    def pixels_of(self, result: Result) -> list[str]:
        """The hashes of the images behind a result."""
        folder = self._spool.image_folder(result.series_key)
        names = Findings.load(self._spool.result_folder(result.series_key, result.key)).files
        objects = list(best_versions(read_images(folder, names), result.identity).values())
        return pixel_digests(assemble(objects), objects)

    def _as_judged(self, result: Result) -> tuple[Scan, Findings]:
        findings = Findings.load(self._spool.result_folder(result.series_key, result.key))
        return findings.scan(self._spool.image_folder(result.series_key), result.identity), findings

    def _held(self, series_key: str) -> dict[str, DicomObject]:
        held = self._decoded.setdefault(series_key, {})
        self._decoded.move_to_end(series_key)
        while len(self._decoded) > _SERIES_HELD:
            self._decoded.popitem(last=False)
        return held

    def _read(self, job: Job) -> dict[str, DicomObject]:
        folder = self._spool.image_folder(job.series.key)
        held = {} if job.set_aside else self._held(job.series.key)
        held |= read_images(
            folder, [name for name in job.files if name not in held], decode=not job.set_aside
        )
        return best_versions({name: held[name] for name in job.files}, job.series.identity)

    def _analyse(self, scan: Scan, job: Job) -> Analysis:
        if job.set_aside:
            scan = replace(scan, volume=None, skipped=None, contested=None, unusable=job.set_aside)
        model = _other_model(self._spool.model_path(job.model)) if job.model else self._model
        analysis = analyse(scan, model, two_cores=job.is_alone)
        if error := analysis.error:
            raise AnalysisFailed(f"an internal error ({describe(error)})")
        return analysis

    def _report(
        self, job: Job, scan: Scan, analysis: Analysis, files: list[str], pixels: list[str]
    ) -> Judged:
        assessment, series, model = analysis.assessment, job.series, analysis.assessment.model
        matches, library_error = self._look_alikes.of(scan, analysis)
        options = Options(
            series.revision + 1,
            look_alikes=matches or (),
            library_searched=matches is not None,
            block=job.context.block,
        )
        visit = Visit.of(filed_headers(scan)[0])
        options = in_context(self._spool, job.context, visit, assessment, options)
        corrected = (result for theirs, result in job.namesakes if is_correction(theirs, pixels))
        if replaced := job.earlier or next(corrected, None):
            why = Replaced.LATE_IMAGES if job.earlier else Replaced.CORRECTED_PATIENT
            why = Replaced.OTHER_MODEL if job.model else why
            report = dcmread(self._spool.result_path(replaced.series_key, replaced.key, Kind.REPORT))
            revision = max(series.revision, replaced.revision) + 1
            options = replace(options, revision=revision, predecessor=Predecessor.of(report, why))
        dataset = results.build(Kind.REPORT, scan, assessment, options)
        assert dataset is not None
        # A folder of its own for each attempt: only the one that the database then names is ever sent.
        key = secrets.token_hex(12)
        findings = Findings(assessment, options, files, not job.set_aside)
        save_object(dataset, self._spool.result_path(series.key, key, Kind.REPORT))
        findings.save(self._spool.result_folder(series.key, key))
        self._latest = key, scan, findings
        result = Result(
            series_key=series.key,
            key=key,
            revision=options.revision,
            verdict=assessment.verdict.value,
            model=f"{model.name} {model.version} {model.sha256}",
            identity=series.identity or identity_digest(scan.headers[0]),
            images=sorted(_images(scan).union(job.earlier.images if job.earlier else ())),
            slices=_slices(scan),
            provisional=bool(job.set_aside),
            block=job.context.block,
            studied_at=visit.seconds,
        )
        shown = assessment.probability, assessment.priority, assessment.reason
        return Judged(
            result,
            *shown,
            str(dataset.SOPInstanceUID),
            pixels,
            library_error,
            assessment.needs_repeat,
            job.context,
        )


def _is_news(job: Job, earlier: Result, scan: Scan, pixels: list[str]) -> bool:
    """Only new or mended images earn a revision, or a mended node, or a model that `rejudge` names."""
    return (
        not _images(scan).issubset(earlier.images)
        or _slices(scan) > earlier.slices
        or (job.series.pixels is not None and not set(pixels).issubset(job.series.pixels))
        or ((earlier.provisional or not earlier.model.endswith(job.model)) and not job.set_aside)
    )


def _images(scan: Scan) -> set[str]:
    return {key_of(str(header.get("SOPInstanceUID"))) for header in scan.headers}


def _slices(scan: Scan) -> int:
    return len(scan.volume.pixels) if scan.volume else 0
