"""The one way in: whatever the user points at becomes Scans. Each format's libraries load on first use."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.formats import bids
from dicom_cad.imaging.formats.suffixes import (
    DICOM_SUFFIXES,
    IMAGE_SUFFIXES,
    UNREAD_ARCHIVES,
    UNREAD_IMAGES,
    VOLUME_SUFFIXES,
    WRITTEN_IMAGE,
    ZIP_SUFFIXES,
    has_suffix,
    header_of,
)
from dicom_cad.imaging.scan import Scan, SourceFile
from dicom_cad.imaging.volume import Volume

if TYPE_CHECKING:
    from pydicom import Dataset

type Source = "str | os.PathLike[str] | Dataset | Iterable[str | os.PathLike[str] | Dataset]"

logger = logging.getLogger(__name__)

_READ_IN_A_FOLDER = IMAGE_SUFFIXES + ZIP_SUFFIXES
_MOST_NAMED = 5


def read_scans(source: Source, *, any_plane: bool = False) -> Iterator[Scan]:
    """One Scan for each DICOM series, volume or picture. `any_plane` waives selection.

    The source is a folder, a ZIP, a file, a dataset, or several of those. DICOM from all of them is pooled.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if has_suffix(path, IMAGE_SUFFIXES) and path.is_file():
            yield _read_file(path, any_plane)
            return

    from pydicom import Dataset

    from dicom_cad.imaging.formats.archive import unpacked
    from dicom_cad.imaging.series.dicom_scans import read_dicom_scans

    dicom: list[Path | Dataset] = []
    with ExitStack() as archives:
        for entry in [source] if isinstance(source, str | os.PathLike | Dataset) else source:
            if isinstance(entry, Dataset):
                dicom.append(entry)
            elif not isinstance(entry, str | os.PathLike):
                raise DicomCadError(f"Expected a path or a pydicom Dataset, not {type(entry).__name__}.")
            elif (path := Path(entry)).is_dir():
                yield from _read_folder(path, dicom, any_plane, _READ_IN_A_FOLDER)
            elif not path.is_file():
                raise DicomCadError(f"{path}: no such file or folder.")
            elif has_suffix(path, ZIP_SUFFIXES):
                # A ZIP within a ZIP stays shut, or the limits would multiply.
                folder = archives.enter_context(unpacked(path))
                for scan in _read_folder(folder, dicom, any_plane, IMAGE_SUFFIXES):
                    yield replace(
                        scan, file=scan.file and replace(scan.file, path=path.absolute() / scan.name)
                    )
            elif _is_dicom(path):
                dicom.append(path)
            else:
                yield _read_file(path, any_plane)
        only_an_index = bool(dicom)
        for scan in read_dicom_scans(dicom, any_plane):
            only_an_index = False
            yield scan
    if only_an_index:
        raise DicomCadError("A DICOMDIR holds no images: give the folder that it indexes.")


def pool_dicom_files(paths: Sequence[str]) -> list[tuple[str, ...]]:
    """Each path as a source, except that the files of one series, as `*.dcm` gives them, make one.

    Judged one by one, they would be series of one slice.
    """
    pools: dict[int | str, list[str]] = {}
    for index, given in enumerate(paths):
        pools.setdefault(_series_uid(Path(given)) or index, []).append(given)
    return list(map(tuple, pools.values()))


def folder_contents(
    folder: Path, suffixes: tuple[str, ...] = _READ_IN_A_FOLDER
) -> tuple[list[Path], list[Path]]:
    """A folder's DICOM files and, only if it has none, its files with these suffixes."""
    files = list(_walk(folder))
    if dicom := [file for file in files if _is_dicom(file)]:
        _warn_of_volumes(folder, set(files) - set(dicom))
        return dicom, []
    if others := [file for file in files if has_suffix(file, suffixes)]:
        return [], others
    if bids.t2w_images(folder) is not None:
        raise DicomCadError(f"{folder}: it is a BIDS folder with no T2w image.")
    raise DicomCadError(f"{folder}: it holds no DICOM files, volumes or pictures.")


def read_member(folder: Path, file: Path, any_plane: bool = False) -> Iterator[Scan]:
    """The scans of a volume, picture or ZIP that was found in a folder. Its damage is no error."""
    name = file.relative_to(folder).as_posix()
    try:
        for scan in read_scans(file, any_plane=any_plane):
            yield replace(scan, name=name if scan.name == file.name else f"{name}, {scan.name}")
    except DicomCadError as error:
        unusable = f"The file cannot be used: {str(error).removeprefix(f'{file}: ')}"
        yield Scan(unusable=unusable, name=name, file=_source_file(file))


def read_mask(path: str | os.PathLike[str], volume: Volume) -> NDArray[np.bool_]:
    """True inside a mask, which is a volume file or a picture, on the grid of `volume.pixels`."""
    path = Path(path)
    if not path.is_file():
        raise DicomCadError(f"{path}: no such file.")
    if has_suffix(path := header_of(path) or path, VOLUME_SUFFIXES):
        from dicom_cad.imaging.formats.volume_file import read_volume_mask

        return read_volume_mask(path, volume)
    from dicom_cad.imaging.formats.picture import read_picture_mask

    return read_picture_mask(path, volume)


def _warn_of_volumes(folder: Path, left_out: Iterable[Path]) -> None:
    """Beside DICOM, a picture is a preview or a viewer's icon, but a volume may be a patient."""
    volumes = (file for file in left_out if has_suffix(file, VOLUME_SUFFIXES + ZIP_SUFFIXES))
    names = sorted(
        str(file.relative_to(folder)) for file in volumes if not WRITTEN_IMAGE.fullmatch(file.name)
    )
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        logger.warning(
            "Left out, since %s also holds DICOM: %s. To assess them, give their own paths.",
            folder,
            ", ".join(names[:_MOST_NAMED]) + more,
        )


def _series_uid(path: Path) -> str:
    if has_suffix(path, IMAGE_SUFFIXES) or not path.is_file():
        return ""
    from dicom_cad.imaging.series.dicom_object import read_object

    return read_object(path, decode=False).series_uid if _is_dicom(path) else ""


def _source_file(path: Path) -> SourceFile:
    try:
        with path.open("rb") as content:
            return SourceFile(path.absolute(), hashlib.file_digest(content, "sha256").hexdigest())
    except OSError:
        return SourceFile(path.absolute(), "")


def _read_file(path: Path, any_plane: bool) -> Scan:
    scan = replace(_read_format(path, any_plane), file=_source_file(path))
    if (age := bids.age_years(path)) is None:
        return scan
    from dicom_cad.imaging.dicom.patient import age_doubts

    return replace(scan, age_years=age, doubts=(*scan.doubts, *age_doubts(age)))


def _read_format(path: Path, any_plane: bool) -> Scan:
    if has_suffix(path := header_of(path) or path, VOLUME_SUFFIXES):
        from dicom_cad.imaging.formats.volume_file import read_volume_file

        return read_volume_file(path, any_plane)
    if kind := UNREAD_IMAGES.get(path.suffix.lower()):
        raise DicomCadError(f"{path}: it is {kind}, which is not read. Convert it to NIfTI or PNG.")
    if has_suffix(path, UNREAD_ARCHIVES):
        raise DicomCadError(f"{path}: of archives, only ZIP is read. Unpack it first.")
    from dicom_cad.imaging.formats.picture import read_picture

    return read_picture(path)


def _read_folder(
    folder: Path, dicom: list[Path | Dataset], any_plane: bool, suffixes: tuple[str, ...]
) -> Iterator[Scan]:
    """Adds the folder's DICOM files to `dicom`. Only if it has none are the files with `suffixes` read."""
    found, others = folder_contents(folder, suffixes)
    dicom += found
    for file in others:
        yield from read_member(folder, file, any_plane)


def _walk(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """Regular files in a fixed order, through links, without hidden ones such as macOS's `._` twins."""
    seen = set() if seen is None else seen
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    try:
        with os.scandir(folder) as listing:
            entries = sorted((e for e in listing if not e.name.startswith(".")), key=lambda e: e.name)
    except OSError as error:
        raise DicomCadError(f"{folder}: {error.strerror}.") from None
    may_be_bids = any(entry.name.startswith(("sub-", "ses-", "anat")) for entry in entries)
    if may_be_bids and (images := bids.t2w_images(folder)) is not None:
        yield from images
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, seen)
        elif entry.is_file():
            yield folder / entry.name


def _is_dicom(path: Path) -> bool:
    if has_suffix(path, (".nii", ".nii.gz")):
        return False
    from dicom_cad.imaging.dicom.dicom_file import looks_like_dicom

    try:
        # Bare voxels can begin as a DICOM file without a preamble does.
        return has_suffix(path, DICOM_SUFFIXES) or (looks_like_dicom(path) and not header_of(path))
    except OSError:
        return True  # It may be a slice: reading it will say what is wrong.
