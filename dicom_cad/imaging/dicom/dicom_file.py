"""Reads a DICOM file within the limits: first its header, then, if wanted, its pixel element."""

import logging
import os
import re
import warnings
import zlib
from collections.abc import Buffer, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, FileMetaDataset
from pydicom.charset import convert_encodings, default_encoding
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator, read_dataset
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)
from pydicom.values import convert_string

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits
from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.dicom.header_parser import (
    ITEM_TAGS,
    TOO_DEEP,
    UNDEFINED_LENGTH,
    Elements,
    is_whole,
    parse_elements,
)

PIXEL_TAGS = frozenset({0x7FE00008, 0x7FE00009, 0x7FE00010})
_PIXEL_DATA = {True: b"\xe0\x7f\x10\x00", False: b"\x7f\xe0\x00\x10"}
_PER_FRAME_GROUPS = {True: b"\x00\x52\x30\x92", False: b"\x52\x00\x92\x30"}
_BARE_LITTLE = re.compile(rb"(DICM)?[\x02\x08]\x00[\x00-\x20]\x00")
_BARE_BIG = re.compile(rb"\x00\x08\x00[\x00-\x20][A-Z]{2}")
_FIRST_READ = 1 << 14
_LARGE = 4 << 20
_TOO_LARGE = f"it is over the limit of {limits.MAX_FILE_BYTES // limits.MIB} MiB"
_CUT_SHORT = "it is cut short"


def silence_pydicom() -> None:
    """Turns off pydicom's warnings and log, which quote values that may be a patient's name."""
    warnings.filterwarnings("ignore", module=r"pydicom\.")
    if (logger := logging.getLogger("pydicom")).level != logging.CRITICAL:
        logger.setLevel(logging.CRITICAL)


def looks_like_dicom(path: Path) -> bool:
    """Whether a file begins as DICOM does. Old ones lack the preamble and start at group 2 or 8."""
    with path.open("rb", buffering=0) as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(_BARE_LITTLE.match(start) or _BARE_BIG.match(start))


def read_header(source: str | os.PathLike[str] | BinaryIO) -> Dataset:
    """Everything before the pixels, with `file_meta`. Errors read as the end of "cannot be read: ..."."""
    with open_dicom(source) as file:
        return file.header


@contextmanager
def open_dicom(source: str | os.PathLike[str] | BinaryIO) -> Iterator[DicomFile]:
    """The open file. Whatever goes wrong inside the block becomes a DicomCadError that quotes nothing."""
    silence_pydicom()
    try:
        if isinstance(source, str | os.PathLike):
            with Path(source).open("rb", buffering=0) as stream:
                yield DicomFile(stream)
        else:
            yield DicomFile(source)
    except DicomCadError:
        raise
    except RecursionError:
        raise DicomCadError(TOO_DEEP) from None
    except MemoryError:
        raise DicomCadError("there is not enough memory for it") from None
    except Exception as error:
        if isinstance(error.__context__, RecursionError):
            raise DicomCadError(TOO_DEEP) from None
        # pydicom raises many types, and their text may quote a value. So may a path.
        cause = error.strerror.lower() if isinstance(error, OSError) and error.strerror else None
        raise DicomCadError(cause or "it is damaged, or is not DICOM") from None


class DicomFile:
    """An open file whose header has been read."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        start = stream.read(_FIRST_READ)
        buffer = BytesIO(start)
        buffer.seek(132 if start[128:132] == b"DICM" else 4 if start[:4] == b"DICM" else 0)
        self._meta = parse_elements(buffer, False, True, _past_meta)
        self._start = buffer.tell()
        stated = Attributes(self._meta).text("TransferSyntaxUID")
        stated = stated or (ExplicitVRBigEndian if _BARE_BIG.match(start, self._start) else "")
        self._deflated = stated == DeflatedExplicitVRLittleEndian
        self._implicit, self._little = stated == ImplicitVRLittleEndian, stated != ExplicitVRBigEndian
        self._pixel_length: int | None = None
        elements = self._read_header()
        self.syntax = stated or (ImplicitVRLittleEndian if self._implicit else ExplicitVRLittleEndian)
        # Half a UID would name another series.
        last = next(reversed(elements.values()), None)
        if isinstance(last, RawDataElement) and last.length != UNDEFINED_LENGTH and not is_whole(last):
            elements.popitem()
        if not elements:
            raise DicomCadError(_CUT_SHORT)
        self.values = Attributes(elements)

    @cached_property
    def header(self) -> Dataset:
        """The values as a dataset of its own, with `file_meta`."""
        header = Dataset({element.tag: element for element in self.values.elements.values()})
        terms = self.values.raw("SpecificCharacterSet")
        encodings = list(_encodings(terms)) if "SpecificCharacterSet" in header else default_encoding
        header.set_original_encoding(self._implicit, self._little, encodings)
        header.file_meta = FileMetaDataset({element.tag: element for element in self._meta.values()})
        if not Attributes(self._meta).text("TransferSyntaxUID"):
            header.file_meta.TransferSyntaxUID = UID(self.syntax)
        return header

    def pixel_element(self, allocate: Callable[[int], Buffer] = bytearray) -> RawDataElement:
        """The element that holds the pixels, as it is stored. A large value goes where `allocate` says."""
        if self._size > limits.MAX_FILE_BYTES:
            raise DicomCadError(_TOO_LARGE)
        if self._pixel_length is None:
            raise DicomCadError("it has no pixels, or is cut short before them")
        stream, offset, size = self._stream, self._start + self._pixel_offset, self._size
        if self._deflated:
            # What follows the pixels is never inflated.
            wanted = self._pixel_offset + 12 + self._pixel_length
            if wanted > limits.MAX_FILE_BYTES:
                raise DicomCadError(_TOO_LARGE)
            content = self._content(wanted)
            stream, offset, size = BytesIO(content), self._pixel_offset, len(content)
        is_open = self._pixel_length == UNDEFINED_LENGTH
        if not is_open and offset + (8 if self._implicit else 12) + self._pixel_length > size:
            raise DicomCadError(_CUT_SHORT)
        stream.seek(offset)
        parser = data_element_generator(
            stream, self._implicit, self._little, defer_size=None if is_open else _LARGE
        )
        try:
            element = next(parser)
        except EOFError:
            raise DicomCadError(_CUT_SHORT) from None
        if not isinstance(element, RawDataElement):
            raise DicomCadError("its pixels are damaged")
        if is_open or element.length <= _LARGE:
            return element
        stream.seek(element.value_tell)
        if stream.readinto(value := allocate(element.length)) < element.length:  # type: ignore[attr-defined]
            raise DicomCadError(_CUT_SHORT)
        return element._replace(value=value)  # type: ignore[arg-type]

    def _content(self, size: int) -> bytes:
        """The first `size` bytes of the dataset."""
        self._stream.seek(self._start)
        if not self._deflated:
            return self._stream.read(min(size, self._size))
        inflater, parts = zlib.decompressobj(-zlib.MAX_WBITS), []
        while size and not inflater.eof and (chunk := self._stream.read(min(size, limits.MIB))):
            parts.append(inflater.decompress(chunk, size))
            size -= len(parts[-1])
        return b"".join(parts)

    def _read_header(self) -> Elements:
        """Parses ever longer starts of the file, in memory, until one holds the whole header."""
        size, item = _FIRST_READ, ITEM_TAGS[self._little]
        while size <= limits.MAX_HEADER_BYTES:
            content = self._content(size)
            whole = len(content) < size
            self._implicit = _is_implicit(content[:6], self._implicit, self._little)
            if size > 8 * limits.MAX_ITEMS and content.count(item) > limits.MAX_ITEMS:
                break
            if whole or size == limits.MAX_HEADER_BYTES or _PIXEL_DATA[self._little] in content:
                buffer = BytesIO(content)
                try:
                    elements = parse_elements(buffer, self._implicit, self._little, self._at_pixels)
                except Exception:
                    if whole or buffer.tell() < len(content):
                        raise
                else:
                    if whole or self._pixel_length is not None or buffer.tell() < len(content):
                        self._pixel_offset = buffer.tell()
                        return elements
            size *= 8
        # A diffusion series can have ten thousand frames. What precedes them is enough to skip it by.
        before_frames, found, _ = content.partition(_PER_FRAME_GROUPS[self._little])
        if not found or before_frames.count(item) > limits.MAX_ITEMS:
            limit = f"{limits.MAX_HEADER_BYTES // limits.MIB} MiB or {limits.MAX_ITEMS:,} sequence items"
            raise DicomCadError(f"its header is over the limit of {limit}")
        return parse_elements(BytesIO(before_frames), self._implicit, self._little, self._at_pixels)

    def _at_pixels(self, tag: int, _vr: str | None, length: int) -> bool:
        if tag in PIXEL_TAGS:
            self._pixel_length = length
            return True
        return False


def _past_meta(tag: int, _vr: str | None, _length: int) -> bool:
    return tag >> 16 != 2


@lru_cache(maxsize=64)
def _is_implicit(start: bytes, stated: bool, little: bool) -> bool:
    """Some files are not in the encoding that they state."""
    return bool(read_dataset(BytesIO(start), stated, little).original_encoding[0])


@lru_cache(maxsize=64)
def _encodings(terms: bytes) -> list[str]:
    return convert_encodings(convert_string(terms, True))
