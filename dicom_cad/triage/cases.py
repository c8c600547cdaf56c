"""Labelled cases, read as the node reads them, one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.sources import read_mask, read_scans
from dicom_cad.imaging.volume import Volume
from dicom_cad.learning.entry import Entry
from dicom_cad.learning.parallel import Progress as Progress
from dicom_cad.learning.parallel import spread

Result = TypeVar("Result")

PLACEHOLDER_IDS = {"", "0", "anon", "anonymous", "anonymized", "anonymised", "none", "unknown", "removed"}


@dataclass(frozen=True, eq=False)
class Case:
    entry: Entry
    scan: Scan

    @property
    def patient(self) -> str | None:
        return self.entry.patient

    @property
    def abnormal(self) -> bool | None:
        return self.entry.abnormal

    @property
    def site(self) -> str | None:
        return self.entry.site

    @property
    def diagnosis(self) -> str | None:
        return self.entry.diagnosis

    @property
    def volume(self) -> Volume:
        """Raises DicomCadError if the scan has none."""
        if self.scan.volume is None:
            raise DicomCadError(f"{self.entry.origin}: {self.scan.unusable or self.scan.skipped}")
        return self.scan.volume

    def read_mask(self) -> NDArray[np.bool_] | None:
        if self.entry.mask is None:
            return None
        volume = self.volume
        try:
            return read_mask(self.entry.mask, volume)
        except DicomCadError as error:
            raise DicomCadError(f"{self.entry.origin}: {error}") from error


def load_cases(entries: Iterable[Entry], any_plane: bool = False) -> Iterator[Case]:
    """One case for each picture, volume or axial T2 series. A study's other series are passed over."""
    for entry in entries:
        found, passed_over = False, None
        try:
            for series, scan in enumerate(read_scans(entry.path, any_plane=any_plane)):
                if scan.skipped:
                    passed_over = scan.skipped
                elif entry.series in (None, series):
                    found = True
                    patient = entry.patient or _patient(entry, scan)
                    yield Case(replace(entry, patient=patient, series=series), scan)
        except DicomCadError as error:
            raise DicomCadError(f"{entry.origin}: {error}") from error
        if not found:
            raise DicomCadError(f"{entry.origin}: there is no axial T2 series of the head. {passed_over}")


def _patient(entry: Entry, scan: Scan) -> str | None:
    named = str(scan.headers[0].get("PatientID") or "").strip() if scan.headers else ""
    return entry.subfolder if named.casefold() in PLACEHOLDER_IDS else named


def map_cases(
    function: Callable[[Case], Result],
    entries: Sequence[Entry],
    progress: Progress | None = None,
    any_plane: bool = False,
) -> list[tuple[Entry, Result]]:
    """Calls `function` on every case and keeps only what it returns, with the patient filled in."""
    work = spread(partial(_apply, function, any_plane), entries, "Reading cases", progress)
    return [pair for pairs in work for pair in pairs]


def _apply(function: Callable[[Case], Result], any_plane: bool, entry: Entry) -> list[tuple[Entry, Result]]:
    return [(case.entry, function(case)) for case in load_cases([entry], any_plane)]
