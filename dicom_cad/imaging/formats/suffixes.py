"""The file names by which formats are known. DICOM is known by its content too."""

import re
from pathlib import Path

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".ppm")
NIFTI_SUFFIXES = (".nii", ".nii.gz", ".hdr", ".hdr.gz")
MGH_SUFFIXES = (".mgh", ".mgz")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")
VOLUME_SUFFIXES = NIFTI_SUFFIXES + MGH_SUFFIXES + NRRD_SUFFIXES + METAIMAGE_SUFFIXES
IMAGE_SUFFIXES = VOLUME_SUFFIXES + PICTURE_SUFFIXES
ZIP_SUFFIXES = (".zip",)

UNREAD_IMAGES = {
    ".mnc": "a MINC volume",
    ".par": "a Philips PAR/REC volume",
    ".npy": "a NumPy array",
    ".heic": "a HEIC picture",
    ".jp2": "a JPEG 2000 picture",
}
"""Formats that users bring and that are not read, so that a refusal can name them."""
UNREAD_ARCHIVES = (".7z", ".rar", ".tar", ".tar.gz", ".tgz", ".iso")

_HEADERS_OF = {
    ".img": (".hdr",),
    ".img.gz": (".hdr.gz", ".hdr"),
    ".raw": (".mhd", ".nhdr"),
    ".raw.gz": (".nhdr",),
    ".zraw": (".mhd",),
}
VOXEL_SUFFIXES = tuple(_HEADERS_OF)
WRITTEN_IMAGE = re.compile(r".*_[0-9a-f]{8}_(mask|probability)\.nii\.gz")
"""The names of the images that `predict --masks` writes."""


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether the name ends in one of them, in any letter case."""
    return path.name.lower().endswith(suffixes)


def stem_of(path: Path) -> str:
    """The name without its suffix, of which `.gz` is a part."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def sibling(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """The file beside this one that has its stem and one of the suffixes."""
    names = (stem_of(path) + spelt for suffix in suffixes for spelt in (suffix, suffix.upper()))
    return next(filter(Path.is_file, map(path.with_name, names)), None)


def header_of(path: Path) -> Path | None:
    """The header that describes a file of bare voxels, as `x.hdr` does `x.img`. None for any other file."""
    headers = next((found for suffix, found in _HEADERS_OF.items() if has_suffix(path, (suffix,))), None)
    return sibling(path, headers) if headers else None
