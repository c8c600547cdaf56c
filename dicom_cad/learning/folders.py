"""Entries from folders named by class: normal/ and abnormal/, or one folder a diagnosis."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dicom_cad.errors import DicomCadError
from dicom_cad.learning.entry import LABELS, Entry, Need

_IMAGE = re.compile(r"(.+?)\.(nii|nii\.gz|png|jpe?g|tiff?|bmp|gif|webp)", re.IGNORECASE)
_MASK = re.compile(r"(.+)[_-](mask|seg)")
_CLUTTER = re.compile(
    r"\..*|__MACOSX|DICOMDIR|README|LICENSE|.*\.(txt|md|csv|tsv|json|xml|html?|pdf|xlsx?|docx?|db|ini|log|zip)",
    re.IGNORECASE,
)


def read_folder(folder: Path, need: Need) -> list[Entry]:
    named = Path(os.path.abspath(folder))  # noqa: PTH100 (resolving a link would lose the name it was given)
    children = [child for child in _listing(folder) if child.is_dir()]
    if named.name.casefold() in LABELS and need == "label":
        classes = [folder]
    elif need == "label":
        classes = [child for child in children if child.name.casefold() in LABELS]
        if not classes:
            raise DicomCadError(f"{folder} has no normal or abnormal folder. Add them, or give a manifest.")
        if others := [child.name for child in children if child not in classes]:
            raise DicomCadError(
                f"{folder / others[0]} is an unknown label: only normal and abnormal are known. "
                "Move it into one of them, or give those two folders themselves."
            )
    else:
        classes = children
        if not classes:
            raise DicomCadError(f"{folder} has no folders. Make one for each diagnosis, or give a manifest.")
    entries = []
    for top in classes:
        name = named.name if top == folder else top.name
        for path, mask in _sources(top, frozenset()):
            parts = path.relative_to(top).parts
            entries.append(
                Entry(
                    path,
                    LABELS.get(name.casefold(), None),
                    diagnosis=name if need == "diagnosis" else None,
                    mask=mask,
                    origin=str(path),
                    subfolder=parts[0] if parts and (top / parts[0]).is_dir() else None,
                )
            )
    if not entries:
        raise DicomCadError(f"{folder} holds no images.")
    return entries


def _listing(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name))


def _sources(
    folder: Path, above: frozenset[Path], covered: bool = False
) -> Iterator[tuple[Path, Path | None]]:
    """Pictures and volumes with their masks, and the topmost folders that hold other files (DICOM)."""
    if folder.resolve() in above:
        return
    paths = _listing(folder)
    folders = [path for path in paths if path.is_dir()]
    files = sorted(set(paths) - set(folders))
    stems = {path: match[1].casefold() for path in files if (match := _IMAGE.fullmatch(path.name))}
    masks = {match[1]: path for path, stem in stems.items() if (match := _MASK.fullmatch(stem))}
    for path, stem in stems.items():
        if not _MASK.fullmatch(stem):
            # A BraTS mask, case_seg, belongs to case_t2.
            yield path, masks.get(stem) or masks.get(re.sub(r"[_-]t2w?$", "", stem))
    if len(files) > len(stems) and not covered:
        covered = True
        yield folder, None
    for child in folders:
        yield from _sources(child, above | {folder.resolve()}, covered)
