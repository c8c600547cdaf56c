"""Sorts DICOM files or datasets into series, and decodes one series at a time out of harm's way."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset
from pydicom.uid import MediaStorageDirectoryStorage

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits
from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.dicom.decoding import UNDECODED, decode_pixels
from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.series.assembly import assemble, series_over_limit
from dicom_cad.imaging.series.dicom_object import DicomObject, read_object, storage_class
from dicom_cad.isolation.child import Child, ChildFailed

Member = tuple[Path | Dataset, DicomObject]

_VOXELS_AT_ONCE = 128 * 1024 * 1024
"""Uncompressed pixels are read with their header up to here. Beyond, each series waits its turn."""
_VOXELS_FOR_A_DECODER = 1024 * 1024
_MAX_DECODERS = 4
_MAX_CRASHES = 3
_DECODER_MEMORY = 4 * limits.MAX_FILE_BYTES


def read_dicom_scans(sources: Iterable[Path | Dataset], any_plane: bool) -> Iterator[Scan]:
    """One Scan for each series among the files and datasets."""
    series, unreadable = _sort(sources, any_plane)
    # A file that does not say which series it is from casts doubt on the wanted ones beside it.
    claimed = set()
    while series:
        members = series.pop(0)
        folders = {_folder(source) for source, found in members if not found.skipped}
        strays = [found for source, found in unreadable if _folder(source) in folders]
        scan = assemble([*_with_pixels(members), *strays])
        claimed |= set() if scan.skipped else folders
        yield scan
    for source, found in unreadable:
        if _folder(source) not in claimed:
            yield replace(assemble([found]), name=source.name if isinstance(source, Path) else "")


class Place(NamedTuple):
    """Where a file comes in the order of series."""

    order: tuple[str, int]
    series_uid: str
    """Empty if the file does not tell."""
    skipped: str


def place_of(file: Path) -> Place | None:
    """Reads only the header. A DICOMDIR has no place."""
    found = read_object(file, decode=False)
    return None if _is_index(found) else Place(_order(found.header), found.series_uid, found.skipped or "")


def _is_index(found: DicomObject) -> bool:
    if found.header is None or found.series_uid:
        return False
    return storage_class(found.header) == MediaStorageDirectoryStorage


def _sort(sources: Iterable[Path | Dataset], any_plane: bool) -> tuple[list[list[Member]], list[Member]]:
    """The series, by study and number, and the files whose header cannot be read."""
    series: dict[str, list[Member]] = defaultdict(list)
    unreadable: list[Member] = []
    room = _VOXELS_AT_ONCE

    def fits(found: DicomObject) -> bool:
        return not found.compressed and found.voxels <= room

    for source in sources:
        found = read_object(source, decode=fits, any_plane=any_plane)
        room -= 0 if found.pixels is None else found.voxels
        if found.header is None:
            unreadable.append((source, found))
        elif not _is_index(found):
            members = series[found.series_uid or f"none in {_folder(source)}"]
            # A study's skipped headers can add up to hundreds of megabytes, so each series keeps one.
            members.append((source, replace(found, header=None) if found.skipped and members else found))
    return sorted(series.values(), key=lambda members: _order(members[0][1].header)), unreadable


def _order(header: Dataset | None) -> tuple[str, int]:
    values = Attributes.of(header or Dataset(), "StudyInstanceUID", "SeriesNumber")
    return values.text("StudyInstanceUID"), values.integer("SeriesNumber") or 0


def _with_pixels(members: list[Member]) -> list[DicomObject]:
    objects = [found for _, found in members]
    waiting = [member for member in members if member[1].wants_pixels]
    if not waiting or series_over_limit(objects):
        return objects
    work = sum(found.voxels for _, found in waiting if found.compressed)
    count = min(_MAX_DECODERS, os.cpu_count() or 1, 1 + work // _VOXELS_FOR_A_DECODER)
    with ThreadPoolExecutor(count) as pool:
        shares = [pool.submit(_decode, waiting[n::count], _decoder(os.getpid(), n)) for n in range(count)]
    return [found for found in objects if not found.wants_pixels] + [o for s in shares for o in s.result()]


def _decode(members: list[Member], child: Child) -> list[DicomObject]:
    done, crashes = [], 0
    for source, found in members:
        try:
            if not found.compressed:
                found = replace(found, pixels=decode_pixels(source))
            elif crashes < _MAX_CRASHES:
                seconds = limits.DECODE_SECONDS * (1 + found.voxels // limits.DECODE_VOXELS)
                located = source.absolute() if isinstance(source, Path) else source
                found = replace(found, pixels=child.call(decode_pixels, located, timeout=seconds))
        except ChildFailed as error:
            crashes += 1
            found = replace(found, damage=f"{UNDECODED}, since {error}")
        except DicomCadError as error:
            found = replace(found, damage=str(error))
        done.append(found)
    return done


@cache
def _decoder(_owner_pid: int, _number: int) -> Child:
    """Started on first use and kept for later calls. A forked process must not share its parent's."""
    return Child(_DECODER_MEMORY, preload=[decode_pixels.__module__])


def _folder(source: Path | Dataset) -> Path | None:
    return source.parent if isinstance(source, Path) else None
