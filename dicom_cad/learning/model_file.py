"""The model file: a zip of `model.json` and `.npy` arrays. Nothing in it is ever executed."""

import hashlib
import io
import json
import math
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicom_cad.errors import DicomCadError

FORMAT = "dicom-cad model"
FORMAT_VERSION = 1
HEADER_NAME = "model.json"
MAX_BYTES = 256 << 20
"""For the file, and for its contents once unpacked."""
MAX_HEADER_BYTES = 8 << 20
MAX_ARRAYS = 1000


@dataclass(frozen=True, eq=False)
class ModelFile:
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    sha256: str
    """Of the file's bytes."""


def encode_model_file(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """The same contents always give the same bytes: no dates, no compression, a fixed order."""
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "model": header, "arrays": sorted(arrays)}
    members = {HEADER_NAME: json.dumps(document, indent=1, sort_keys=True, allow_nan=False).encode()}
    for name in sorted(arrays):
        array = io.BytesIO()
        np.lib.format.write_array(array, np.asarray(arrays[name], order="C"), (1, 0), allow_pickle=False)
        members[f"{name}.npy"] = array.getvalue()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o644 << 16
            archive.writestr(member, data)
    return content.getvalue()


def require_writable(path: Path) -> None:
    """Finds out before a long training that its result could not be kept, or would replace something else."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            # A zip's first name starts at byte 30.
            if not file.read(64)[30:].startswith(HEADER_NAME.encode()):
                raise DicomCadError(
                    f"{path} exists and is not a model file. Choose another name, or delete it."
                )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise DicomCadError(f"Cannot write in {path.parent}.")


def write_model_file(path: Path, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> str:
    """Replaces the file in one step, so a reader sees the old model or the new. Returns its SHA-256."""
    content = encode_model_file(header, arrays)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return hashlib.sha256(content).hexdigest()


def read_model_file(path: Path) -> ModelFile:
    if not path.is_file():
        raise DicomCadError(f"There is no model file at {path}.")
    too_large = DicomCadError(
        f"The model file {path} is too large: the limits are {MAX_BYTES >> 20} MB unpacked, "
        f"{MAX_HEADER_BYTES >> 20} MB of JSON and {MAX_ARRAYS} arrays."
    )
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    content = path.read_bytes()
    with parsing(path), zipfile.ZipFile(io.BytesIO(content)) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if (
            len(sizes) > MAX_ARRAYS
            or sum(sizes.values()) > MAX_BYTES
            or sizes[HEADER_NAME] > MAX_HEADER_BYTES
        ):
            raise too_large

        def unpack(name: str) -> bytes:
            with archive.open(name) as member:
                return member.read(sizes[name] + 1)

        document = json.loads(unpack(HEADER_NAME))
        if document["format"] != FORMAT:
            raise ValueError("it is of another format")
        if document["format_version"] > FORMAT_VERSION:
            raise DicomCadError(
                f"The model file {path} has format version {document['format_version']}, newer than this "
                f"dicom-cad reads ({FORMAT_VERSION}). Upgrade dicom-cad, or train the model again."
            )
        arrays = {name: _array(unpack(f"{name}.npy")) for name in set(document["arrays"])}
        return ModelFile(dict(document["model"]), arrays, hashlib.sha256(content).hexdigest())


def _array(data: bytes) -> NDArray[Any]:
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    # NumPy would set aside whatever memory the header asks for.
    if dtype.hasobject or math.prod(shape) * dtype.itemsize != len(data) - file.tell():
        raise ValueError("an array is not what its header says")
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


@contextmanager
def parsing(path: Path | str) -> Iterator[None]:
    """Turns whatever goes wrong while a model file is taken apart into one clear error."""
    try:
        yield
    except (
        *(LookupError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError, EOFError),
        *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, OSError),
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DicomCadError(
            f"The model file {path} is damaged or is not a dicom-cad model ({cause[:200]}). "
            "Copy it again, or train the model again."
        ) from error
