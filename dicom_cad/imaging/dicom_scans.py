"""Sorts DICOM files or datasets into series, and decodes one series at a time out of harm's way."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import MediaStorageDirectoryStorage, UncompressedTransferSyntaxes

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits
from dicom_cad.imaging.decoding import UNDECODED, decode_pixels, transfer_syntax
from dicom_cad.imaging.dicom_object import DicomObject, read_object, storage_class
from dicom_cad.imaging.isolation import Child, ChildFailed
from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.series import assemble, series_over_limit

Member = tuple[Path | Dataset, DicomObject]

_MAX_CRASHES = 3
_DECODER_MEMORY = 4 * limits.MAX_FILE_BYTES


def read_dicom_scans(sources: Iterable[Path | Dataset], any_plane: bool) -> Iterator[Scan]:
    series: dict[str, list[Member]] = defaultdict(list)
    unreadable: list[Member] = []
    for source in sources:
        found = read_object(source, decode=False, any_plane=any_plane)
        if found.header is None:
            unreadable.append((source, found))
        elif storage_class(found.header) != MediaStorageDirectoryStorage:
            members = series[found.series_uid or f"none in {_folder(source)}"]
            # A study's skipped headers can add up to hundreds of megabytes, so each series keeps one.
            members.append((source, replace(found, header=None) if found.skipped and members else found))

    # A file that does not say which series it is from casts doubt on the wanted ones beside it.
    claimed = set()
    for members in sorted(series.values(), key=lambda members: members[0][1].tally.series_number or 0):
        folders = {_folder(source) for source, found in members if not found.skipped}
        strays = [found for source, found in unreadable if _folder(source) in folders]
        scan = assemble([*_decoded(members), *strays])
        claimed |= set() if scan.skipped else folders
        yield scan
    for source, found in unreadable:
        if _folder(source) not in claimed:
            yield replace(assemble([found]), name=source.name if isinstance(source, Path) else "")


def _decoded(members: list[Member]) -> Iterator[DicomObject]:
    refused = series_over_limit([found for _, found in members])
    crashes = 0
    for source, found in members:
        if found.header is not None and found.wants_pixels and not refused and crashes < _MAX_CRASHES:
            try:
                if transfer_syntax(found.header) in UncompressedTransferSyntaxes:
                    pixels = decode_pixels(source)
                else:
                    voxels = found.tally.frames * math.prod(found.frames[0].shape)
                    seconds = limits.DECODE_SECONDS * (1 + voxels // limits.DECODE_VOXELS)
                    located = source.absolute() if isinstance(source, Path) else source
                    pixels = _decoder(os.getpid()).call(decode_pixels, located, timeout=seconds)
                found = replace(found, pixels=pixels)
            except ChildFailed as error:
                crashes += 1
                found = replace(found, damage=f"{UNDECODED}, since {error}")
            except DicomCadError as error:
                found = replace(found, damage=str(error))
        yield found


@cache
def _decoder(_owner_pid: int) -> Child:
    """Kept for later calls. A forked process must not share its parent's."""
    return Child(_DECODER_MEMORY, preload=[decode_pixels.__module__])


def _folder(source: Path | Dataset) -> Path | None:
    return source.parent if isinstance(source, Path) else None
