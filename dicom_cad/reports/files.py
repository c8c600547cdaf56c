"""Writes a result as files that say which source they are of."""

import gzip
import io
import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from dicom_cad.imaging.formats.suffixes import stem_of
from dicom_cad.imaging.scan import Scan
from dicom_cad.triage.assessment import Assessment

if TYPE_CHECKING:
    from nibabel import Nifti1Image

    from dicom_cad.reports.dicom.options import Options

_PROBABILITY_STEPS = 1024
_LONGEST_NAME = 150


def file_stem(scan: Scan, series_uid: str | None) -> str:
    """The source's name or Series Instance UID, and a digest that tells namesakes apart."""
    name = series_uid or str(Path(scan.name).with_name(stem_of(Path(scan.name))))
    digest = xxhash.xxh3_64(f"{name} {scan.file and scan.file.sha256}".encode(errors="replace"))
    if scan.volume:
        digest.update(np.ascontiguousarray(scan.volume.pixels).data)
    if name.startswith("sub-"):
        name = Path(name).name  # A BIDS name repeats its folders.
    short = re.sub(r"[^\w.-]+", "_", name).encode()[-_LONGEST_NAME:].decode(errors="ignore")
    return f"{short.lstrip('.-')}_{digest.hexdigest()[:8]}"


def write_dicom(scan: Scan, assessment: Assessment, options: Options, folder: Path) -> list[Path]:
    """Writes the DICOM objects. Those of a volume or picture have no patient, so they name the file."""
    from dicom_cad.reports.dicom.results import build_all

    paths = []
    source = f"{file_stem(scan, None)}-" if scan.file else ""
    for kind, result in build_all(scan, assessment, options).items():
        if scan.file:
            name = "".join(c if c.isprintable() and c != "\\" else "?" for c in scan.name)
            result.SpecificCharacterSet = "ISO_IR 192"
            result.StudyDescription = name.encode()[-64:].decode(errors="ignore")
            result.PatientComments = f"Source file {name}, SHA-256 {scan.file.sha256}"
        content = io.BytesIO()
        result.save_as(content, enforce_file_format=True)
        paths.append(_write(folder / f"{kind}-{source}{result.SOPInstanceUID}.dcm", content.getvalue()))
    return paths


def write_images(
    stem: str, images: Mapping[str, Nifti1Image | None], result: Mapping[str, Any], folder: Path
) -> list[Path]:
    """Writes each image by its role, and the result as JSON beside them."""
    paths = []
    for role, image in images.items():
        path = folder / f"{stem}_{role}.nii.gz"
        if image is None:
            path.unlink(missing_ok=True)  # Another model's must not pass for this one's.
            continue
        if image.get_data_dtype().kind == "f":
            # Whole numbers compress several times faster and smaller, and readers apply the slope.
            steps = np.rint(np.asarray(image.dataobj) * _PROBABILITY_STEPS).astype(np.int16)
            image = type(image)(steps, image.affine, image.header, dtype=np.int16)
            image.header.set_slope_inter(1 / _PROBABILITY_STEPS, 0)
        image.header["descrip"] = b"dicom_cad. Research software, not a medical device."
        paths.append(_write(path, gzip.compress(image.to_bytes(), compresslevel=1)))
    return [*paths, _write(folder / f"{stem}.json", json.dumps(result).encode())]


def _write(path: Path, content: bytes) -> Path:
    """A run that is stopped leaves no half of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        (draft := Path(folder, "draft")).write_bytes(content)
        return draft.replace(path)
