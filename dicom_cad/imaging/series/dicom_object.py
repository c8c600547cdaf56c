"""One DICOM object, read and decoded as far as its damage allows."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import (
    MRImageStorage,
    UncompressedTransferSyntaxes,
)

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.dicom.attributes import Attributes, remembered
from dicom_cad.imaging.dicom.decoding import Source, decode_pixels, transfer_syntax
from dicom_cad.imaging.dicom.dicom_file import PIXEL_TAGS, open_dicom
from dicom_cad.imaging.dicom.tally import Tally
from dicom_cad.imaging.limits import over_limit
from dicom_cad.imaging.series.selection import (
    DIFFUSION,
    MR_CLASSES,
    echo_time,
    frame_objection,
    object_skip_reason,
    slice_normal,
)
from dicom_cad.imaging.volume import SourceImage


@dataclass(frozen=True, eq=False)
class Frame:
    """What the header says of one selected image or frame."""

    index: int
    image: SourceImage
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]
    shape: tuple[int, int]
    thickness: float | None
    stated_step: float | None
    echo_time: float | None
    echo_number: int
    slope: float
    intercept: float
    inverted: bool
    padding: tuple[float, float] | None

    @property
    def fault(self) -> str | None:
        """Why it cannot be placed in a stack, as a clause."""
        if slice_normal(self.orientation) is None:
            return "its orientation is missing or invalid"
        if len(self.position) != 3 or max(map(abs, self.position)) > 1e5:
            return "its position is missing or invalid"
        if len(self.pixel_spacing) != 2 or not all(0.01 <= mm <= 50 for mm in self.pixel_spacing):
            return "its pixel spacing is missing or invalid"
        if min(self.shape) < 1:
            return "its rows or columns are missing or invalid"
        if not (1e-12 < abs(self.slope) < 1e12 and abs(self.intercept) < 1e12):
            return "its rescale slope or intercept is invalid"
        return None


@dataclass(frozen=True, eq=False)
class DicomObject:
    """A file or dataset of a series, with its pixels or the reason why it gives none."""

    header: Dataset | None = field(default=None, repr=False)
    """Without pixels. None if not even the header could be read."""
    series_uid: str = ""
    instance_uid: str = ""
    skipped: str | None = None
    damage: str | None = None
    """Why it gives no pixels, as a clause: "it is cut short"."""
    frames: tuple[Frame, ...] = ()
    """Those that passed selection."""
    pixels: NDArray[Any] | None = field(default=None, repr=False)
    """Stored values of all frames: (frames, rows, columns)."""
    tally: Tally = field(default_factory=Tally)
    any_plane: bool = False
    contested: str | None = None

    @property
    def voxels(self) -> int:
        """How many there are to decode."""
        return self.tally.frames * math.prod(self.frames[0].shape) if self.frames else 0

    @property
    def compressed(self) -> bool:
        """Whether its pixels need a decoder."""
        return self.header is not None and transfer_syntax(self.header) not in UncompressedTransferSyntaxes

    @property
    def wants_pixels(self) -> bool:
        """Whether it is selected and sound, and not yet decoded."""
        return self.pixels is None and not self.skipped and not self.damage


def read_object(
    source: Source, *, decode: bool | Callable[[DicomObject], bool] = True, any_plane: bool = False
) -> DicomObject:
    """One object, read in this process, which a damaged JPEG can abort.

    Any other damage is recorded, not raised. `decode` may be a function that decides by what the header says.
    """
    found = DicomObject()
    try:
        with ExitStack() as opened:
            file = source if isinstance(source, Dataset) else opened.enter_context(open_dicom(source))
            if isinstance(file, Dataset):
                found = _describe(header := _without_pixels(file), Attributes.of(header), any_plane)
            else:
                found = _describe(file.header, file.values, any_plane)
            if found.wants_pixels and (decode(found) if callable(decode) else decode):
                found = replace(found, pixels=decode_pixels(file))
    except DicomCadError as error:
        return replace(found, damage=str(error))
    return found


def storage_class(header: Dataset) -> str:
    """The SOP class of the dataset, or else of its file."""
    stated = Attributes.of(getattr(header, "file_meta", Dataset())).text("MediaStorageSOPClassUID")
    return Attributes.of(header, "SOPClassUID").text("SOPClassUID") or stated


def _without_pixels(dataset: Dataset) -> Dataset:
    header = Dataset({tag: element for tag, element in dataset.items() if tag not in PIXEL_TAGS})
    implicit, little = dataset.original_encoding
    header.set_original_encoding(implicit, little, dataset.original_character_set)
    if hasattr(dataset, "file_meta"):
        header.file_meta = dataset.file_meta
    return header


def _describe(header: Dataset, values: Attributes, any_plane: bool) -> DicomObject:
    series_uid = values.text("SeriesInstanceUID")
    if not series_uid and "Rows" not in header and storage_class(header) in ("", *MR_CLASSES):
        raise DicomCadError("its header is cut short or damaged")
    known = partial(DicomObject, header, series_uid, values.text("SOPInstanceUID"), any_plane=any_plane)
    if skipped := object_skip_reason(values):
        return known(skipped=skipped)
    frames = values.frames()
    tally = Tally.of(values, frames)
    objections = [None] * len(frames) if any_plane else list(map(frame_objection, frames))
    reasons = [found.reason if found and found.is_final else None for found in objections]
    if DIFFUSION in reasons:  # Its frames at b = 0 pass for T2.
        return known(tally=tally, skipped=DIFFUSION)
    if all(reasons):
        return known(tally=tally, skipped=reasons[0])
    known = partial(known, contested=next((o.reason for o in objections if o and not o.is_final), None))
    if damage := over_limit(values):
        return known(tally=tally, damage=damage)
    if len(frames) != (values.integer("NumberOfFrames") or 1):
        return known(tally=tally, damage="it does not give the geometry of each of its frames")
    selected = tuple(
        _frames(values, {index: frame for index, frame in enumerate(frames) if not reasons[index]})
    )
    damage = next(filter(None, (frame.fault for frame in selected)), None)
    return known(tally=tally, damage=damage, frames=() if damage else selected)


def _frames(whole: Attributes, selected: dict[int, Attributes]) -> Iterator[Frame]:
    class_uid, uid = whole.text("SOPClassUID"), whole.text("SOPInstanceUID")
    image = partial(SourceImage, class_uid or MRImageStorage, uid, whole.integer("InstanceNumber"))
    multi_frame = bool(whole.text("NumberOfFrames")) and class_uid != MRImageStorage
    shape = whole.integer("Rows") or 0, whole.integer("Columns") or 0
    for index, values in selected.items():
        place = values.numbers("ImagePositionPatient")
        yield _frame_like(values)(index, image(index + 1 if multi_frame else None), place, shape=shape)


@remembered
def _frame_like(values: Attributes) -> partial[Frame]:
    padding = values.number("PixelPaddingValue")
    limit = values.number("PixelPaddingRangeLimit", "PixelPaddingValue") or 0
    thickness, step = values.number("SliceThickness"), values.number("SpacingBetweenSlices")
    return partial(
        Frame,
        orientation=values.numbers("ImageOrientationPatient"),
        pixel_spacing=values.numbers("PixelSpacing"),
        thickness=thickness if thickness and 0.01 <= thickness <= 100 else None,
        stated_step=abs(step) if step else None,
        echo_time=echo_time(values),
        echo_number=values.integer("EchoNumbers") or 1,
        slope=values.number("RescaleSlope") or 1.0,
        intercept=values.number("RescaleIntercept") or 0.0,
        inverted=values.text("PhotometricInterpretation") == "MONOCHROME1",
        padding=None if padding is None else (min(padding, limit), max(padding, limit)),
    )
