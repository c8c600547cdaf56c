"""From a pixel element to stored values, in this process."""

import math
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import get_j2k_parameters

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.dicom.dicom_file import DicomFile, open_dicom, silence_pydicom
from dicom_cad.imaging.dicom.jpeg_2000 import lossless_decoder

Source = str | os.PathLike[str] | Dataset

UNDECODED = "its pixels could not be decoded"
_MISFIT = "its pixels do not fit its header"
_PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
# GDCM, which can abort the process, is left to what nothing else decodes.
_PLUGINS = dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls") | dict.fromkeys(
    {*uid.JPEG2000TransferSyntaxes, uid.RLELossless} - {uid.JPEG2000Lossless}, "pylibjpeg"
)
_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_FRAME = re.compile(rb"\xff[\xc0-\xc3\xf7]\x00\x0b(.)", re.DOTALL)
_MOST_SURPLUS = 0.05
"""The share of a frame that may follow the pixels, unless it is one byte repeated."""


def transfer_syntax(header: Dataset) -> str:
    """The UID of a dataset's transfer syntax."""
    meta = getattr(header, "file_meta", None)
    return (Attributes.of(meta).text("TransferSyntaxUID") if meta else "") or uid.ExplicitVRLittleEndian


def decode_pixels(source: Source | DicomFile) -> NDArray[Any]:
    """The stored values, as (frames, rows, columns). The caller has checked the header against the limits."""
    if isinstance(source, DicomFile):
        # NumPy asks for huge pages, which are filled faster than a new bytes object.
        stored = source.pixel_element(lambda size: np.empty(size, np.uint8).data)
        return _decode(source.syntax, source.values, stored.tag, stored.VR, stored.value)
    if not isinstance(source, Dataset):
        with open_dicom(source) as file:
            return decode_pixels(file)
    silence_pydicom()
    for tag in _PIXEL_KEYWORDS:
        if tag in source:
            element = source.get_item(tag)
            return _decode(transfer_syntax(source), Attributes.of(source), tag, element.VR, element.value)
    raise DicomCadError("it has no pixels")


def _pixel_options(values: Attributes) -> dict[str, Any]:
    """As pydicom's `as_pixel_options` for a grey image, but with defaults for what a header may lack."""
    return {
        "number_of_frames": values.integer("NumberOfFrames") or 1,
        "rows": values.integer("Rows"),
        "columns": values.integer("Columns"),
        "bits_allocated": values.integer("BitsAllocated"),
        "bits_stored": values.integer("BitsStored") or values.integer("BitsAllocated"),
        "pixel_representation": values.integer("PixelRepresentation") or 0,
        "samples_per_pixel": 1,
        "photometric_interpretation": "MONOCHROME2",
    }


def _decode(syntax: str, values: Attributes, tag: int, vr: str | None, content: Any) -> NDArray[Any]:
    try:
        decoder = lossless_decoder() if syntax == uid.JPEG2000Lossless else get_decoder(syntax)
    except NotImplementedError, ValueError:
        raise DicomCadError(_unsupported(syntax)) from None
    if syntax == uid.JPEGExtended12Bit and (values.integer("BitsStored") or 0) > 8:
        raise DicomCadError(_unsupported(syntax))
    try:
        options = _pixel_options(values)
        options.update(pixel_keyword=_PIXEL_KEYWORDS[tag], pixel_vr=vr or "OW", correct_unused_bits=False)
        shape = options["number_of_frames"], options["rows"], options["columns"]
        precision = allocated = options["bits_allocated"]
        if decoder.is_native:
            content, options["view_only"] = _without_surplus(content, shape, allocated, syntax), True
        elif syntax != uid.RLELossless:
            precision = min(map(_precision, generate_frames(content, number_of_frames=shape[0])))
        stored = options["bits_stored"]
        if has_spare_bits := stored < precision <= allocated:
            options["bits_stored"] = precision
        pixels, _ = decoder.as_array(
            content, raw=True, decoding_plugin=_PLUGINS.get(decoder.UID, ""), **options
        )
        pixels = np.reshape(pixels, shape)
    except MemoryError:
        raise DicomCadError("there is not enough memory for its pixels") from None
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException:  # A panic in the RLE decoder, which is Rust, is no Exception.
        raise DicomCadError(_MISFIT if decoder.is_native else UNDECODED) from None
    if pixels.dtype.kind == "f":
        return np.asarray(np.nan_to_num(pixels, posinf=0, neginf=0))
    return _stored_bits(pixels, stored, values.integer("HighBit"), precision) if has_spare_bits else pixels


def _unsupported(syntax: str) -> str:
    known = uid.UID(syntax).name if syntax in uid.AllTransferSyntaxes else "an unknown transfer syntax"
    name = "12-bit JPEG" if syntax == uid.JPEGExtended12Bit else known
    return f"its pixels are encoded as {name}, which is not supported"


def _precision(stream: bytes) -> int:
    """The bits of each sample in a JPEG, JPEG-LS or JPEG 2000 stream, or 0 if it does not say."""
    # JPEG decoders make up what a stream that is cut short lacks.
    if stream.rfind(_END_OF_IMAGE) < len(stream.rstrip(b"\0")) // 4:
        raise ValueError
    if stream.startswith(_START_OF_IMAGE):
        return frame[1][0] if (frame := _START_OF_FRAME.search(stream)) else 0
    return int(get_j2k_parameters(stream).get("precision", 0))


def _stored_bits(pixels: NDArray[Any], stored: int, high_bit: int | None, precision: int) -> NDArray[Any]:
    """Without the bits around them, where old files keep overlays (PS3.5 8.1.1)."""
    top = high_bit + 1 if high_bit is not None and stored <= high_bit < precision else stored
    width = 8 * pixels.itemsize
    return np.asarray((pixels << (width - top)) >> (width - stored))


def _without_surplus(content: bytes, shape: tuple[int, int, int], bits: int, syntax: str) -> bytes:
    """Padding is harmless, but with a wrong matrix the rows would be cut off or read askew."""
    frames, rows, columns = shape
    length = math.prod(shape) * bits // 8
    if len(content) <= length + 1:
        return content
    surplus = bytes(content[length:])
    if len(surplus) > _MOST_SURPLUS * length / frames and surplus.strip(surplus[:1]):
        raise ValueError
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    samples = np.frombuffer(content, f"{order}u{bits // 8}", rows * columns).astype(np.float32)
    other_width, rest = divmod(len(content) * 8 // bits, frames * rows)
    if not rest and other_width < samples.size:
        stated, other = (np.abs(samples[n:] - samples[:-n]).mean() for n in (columns, other_width))
        if other < stated:
            raise ValueError
    return content[: length + length % 2]
