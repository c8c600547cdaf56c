"""Splits the paths that a user gave into pieces that can be assessed apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.formats.suffixes import WRITTEN_IMAGE
from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.sources import folder_contents, pool_dicom_files, read_member, read_scans
from dicom_cad.learning.parallel import Progress, spread

_FILES_OF_A_STUDY = 300
"""Up to here, sorting DICOM files into series first would cost more than it gains."""


@dataclass(frozen=True)
class Job:
    """A volume, a picture, a ZIP, or DICOM files that belong together."""

    source: str
    """The path as the user gave it."""
    files: tuple[str, ...]
    in_folder: bool = False
    """It is one file that was found in the source, so its damage is a result and not an error."""
    is_quick: bool = False
    """It holds only skipped series."""

    def scans(self) -> Iterator[Scan]:
        """Reads it."""
        if self.in_folder:
            return read_member(Path(self.source), Path(self.files[0]))
        return read_scans(self.files[0] if len(self.files) == 1 else self.files)


def plan(paths: Sequence[str], progress: Progress | None = None, whole_studies: bool = False) -> list[Job]:
    """The jobs, in the order in which their results are given.

    `whole_studies` keeps the series of a study together, which their objects' Series Numbers need.
    """
    return [
        job
        for files in pool_dicom_files(paths)
        for job in (
            _of_folder(files[0], progress, whole_studies)
            if Path(files[0]).is_dir()
            else [Job(files[0], files)]
        )
    ]


def _of_folder(source: str, progress: Progress | None, whole_studies: bool) -> list[Job]:
    try:
        dicom, others = folder_contents(Path(source))
    except DicomCadError:
        return [Job(source, (source,))]  # It fails again in its turn, among the results.
    if others:
        wanted = [file for file in others if not WRITTEN_IMAGE.fullmatch(file.name)] or others
        return [Job(source, (str(file),), in_folder=True) for file in wanted]
    if len(dicom) > _FILES_OF_A_STUDY and (jobs := list(_by_series(source, dicom, progress, whole_studies))):
        return jobs
    return [Job(source, tuple(map(str, dicom)))]


def _by_series(
    source: str, files: list[Path], progress: Progress | None, whole_studies: bool
) -> Iterator[Job]:
    """A file that names no series casts doubt on those beside it, so their folder stays together."""
    from dicom_cad.imaging.series.dicom_scans import place_of

    found = zip(files, spread(place_of, files, "Finding series", progress), strict=True)
    placed = sorted((place, file) for file, place in found if place)
    doubtful = {file.parent for place, file in placed if not place.series_uid}
    joined: dict[object, object] = {}

    def root(key: object) -> object:
        while joined.setdefault(key, key) != key:
            key = joined[key]
        return key

    for place, file in placed:
        if place.series_uid and file.parent in doubtful:
            joined[root(place.series_uid)] = root(file.parent)
        if place.series_uid and whole_studies and (study := place.order[0]):
            joined[root(place.series_uid)] = root(study)
    reasons, groups = defaultdict(set), defaultdict(list)
    for place, _ in placed:
        reasons[place.series_uid].add(place.skipped)
    # A series that is skipped for one reason throughout need not be read again: its first file says it all.
    plain = {uid for uid, found in reasons.items() if uid and len(found) == 1 and "" not in found}
    taken = set()
    for place, file in placed:
        if not (place.series_uid in plain and place.series_uid in taken):
            groups[root(place.series_uid or file.parent)].append((str(file), place.series_uid in plain))
            taken.add(place.series_uid)
    for group in groups.values():
        yield Job(source, tuple(file for file, _ in group), is_quick=all(is_plain for _, is_plain in group))
