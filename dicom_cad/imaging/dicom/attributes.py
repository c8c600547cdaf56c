"""Header values, read tolerantly: what is missing or invalid is empty, never an exception or a warning.

Elements are read as they were received and the dataset is left as it was. That is also several times
faster than pydicom's conversion and validation, which matters in the listener.
"""

import math
import struct
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, wraps
from typing import Any, Self

from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.multival import MultiValue

from dicom_cad.imaging.dicom.header_parser import Element, Elements, elements_of, items

_LONGEST_REMEMBERED = 256
_BINARY = {"US": "H", "SS": "h", "UL": "L", "SL": "l", "FL": "f", "FD": "d"}

# Group, start of the private creator, element and VR, from the vendors' conformance statements.
_PRIVATE = {
    "GEPulseSequence": (0x0019, "GEMS_ACQU", 0x9C, "LO"),
    "GEImagesInSeries": (0x0025, "GEMS_SERS", 0x07, "SL"),
    "GEBValue": (0x0043, "GEMS_PARM", 0x39, "IS"),
    "PhilipsBValue": (0x2001, "PHILIPS IMAGING DD 001", 0x03, "FL"),
    "PhilipsEPIFactor": (0x2001, "PHILIPS IMAGING DD 001", 0x13, "SL"),
    "PhilipsSlices": (0x2001, "PHILIPS IMAGING DD 001", 0x18, "SL"),
    "PhilipsTechnique": (0x2001, "PHILIPS IMAGING DD 001", 0x20, "LO"),
    "SiemensBValue": (0x0019, "SIEMENS MR HEADER", 0x0C, "IS"),
    "SiemensProtocol": (0x0029, "SIEMENS CSA HEADER", 0x20, "OB"),
}

# The functional groups (PS3.3 C.7.6.16) that bear on selection and geometry. Later ones take precedence.
_FUNCTIONAL_GROUPS = [
    tag_for_keyword(f"{name}Sequence") or 0
    for name in (
        "UnassignedSharedConvertedAttributes",
        "UnassignedPerFrameConvertedAttributes",
        "FrameAnatomy",
        "MRDiffusion",
        "MREcho",
        "MRImageFrameType",
        "MRModifier",
        "MRTimingAndRelatedParameters",
        "PixelMeasures",
        "PixelValueTransformation",
        "PlaneOrientation",
    )
]
_PLANE_POSITION, _POSITION = 0x00209113, 0x00200032


class Attributes:
    """The values that apply to one object, frame or sequence item, by keyword."""

    def __init__(self, elements: Elements) -> None:
        self.elements = elements

    @classmethod
    def of(cls, dataset: Dataset, *only: str) -> Self:
        """The values of a dataset. Naming the few that will be asked for is quicker."""
        if not only:
            return cls(elements_of(dataset))
        tags = (_standard(keyword)[0] for keyword in only)
        found = ((tag, dataset.get_item(tag, keep_deferred=True)) for tag in tags)
        return cls({tag: element for tag, element in found if element is not None})

    def frames(self) -> list[Attributes]:
        """One for each frame, with its functional groups laid over the object's own values."""
        groups = self.item("SharedFunctionalGroupsSequence").elements
        shared = self.elements | _flatten(map(groups.get, (*_FUNCTIONAL_GROUPS, _PLANE_POSITION)))
        frames: list[Attributes] = []
        common, last = shared, None
        for groups in items(self._find("PerFrameFunctionalGroupsSequence")[0]):
            if (others := list(map(groups.get, _FUNCTIONAL_GROUPS))) != last:
                common, last = shared | _flatten(others), others
            position = next(items(groups.get(_PLANE_POSITION)), {}).get(_POSITION)
            frames.append(Attributes(common if position is None else common | {_POSITION: position}))
        return frames or [Attributes(shared)]

    def item(self, keyword: str) -> Attributes:
        """The first item of a sequence."""
        return Attributes(next(items(self._find(keyword)[0]), {}))

    def raw(self, keyword: str) -> bytes:
        """The value's bytes, if it is still as it was received."""
        value = getattr(self._find(keyword)[0], "value", None)
        return value if isinstance(value, bytes) else b""

    def text(self, keyword: str) -> str:
        """The value as text. It is right for ASCII only, which is all that codes and UIDs need."""
        element = self._find(keyword)[0]
        return "" if element is None else _text(element)

    def codes(self, keyword: str) -> list[str]:
        """The values of a code string, in upper case."""
        return [code.strip() for code in self.text(keyword).upper().split("\\") if code]

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """All the values, or none if one is invalid."""
        element, vr = self._find(keyword)
        if element is None:
            return ()
        if element.VR not in (None, "UN"):
            vr = element.VR or vr
        elif vr == "US or SS":
            vr = "SS" if self.integer("PixelRepresentation") else "US"
        value = element.value if isinstance(element.value, bytes) else _text(element)
        parse = _numbers if len(value) > _LONGEST_REMEMBERED else _remembered_numbers
        return parse(value, vr, getattr(element, "is_little_endian", True))

    def number(self, *keywords: str) -> float | None:
        """The first value of the first of these attributes that has one."""
        for keyword in keywords:
            if numbers := self.numbers(keyword):
                return numbers[0]
        return None

    def integer(self, keyword: str) -> int | None:
        """The first value, as a whole number."""
        number = self.number(keyword)
        return None if number is None or abs(number) >= 2**32 else int(number)

    def _find(self, keyword: str) -> tuple[Element | None, str]:
        if keyword not in _PRIVATE:
            tag, vr = _standard(keyword)
            return self.elements.get(tag), vr
        group, creator, offset, vr = _PRIVATE[keyword]
        for block in range(0x10, 0x14):
            owner = self.elements.get(group << 16 | block)
            if owner is not None and _text(owner).upper().startswith(creator):
                return self.elements.get(group << 16 | block << 8 | offset), vr
        return None, vr


def remembered[Result](function: Callable[[Attributes], Result]) -> Callable[[Attributes], Result]:
    """Gives the last result again while the values that were read for it stay the same, as along a series."""
    last: list[tuple[Elements, Result]] = []

    @wraps(function)
    def call(values: Attributes) -> Result:
        for read, result in last[:]:
            if list(map(values.elements.get, read)) == list(read.values()):
                return result
        watched = _Watched(values.elements)
        result = function(Attributes(watched))
        # A converted element may yet be changed.
        if not any(isinstance(element, DataElement) for element in watched.read.values()):
            last[:] = [(watched.read, result)]
        return result

    return call


class _Watched(dict[int, Element]):
    def __init__(self, elements: Elements) -> None:
        super().__init__(elements)
        self.read: dict[int, Any] = {}

    def get(self, tag: int) -> Element | None:  # type: ignore[override]
        return self.read.setdefault(tag, super().get(tag))  # type: ignore[no-any-return]


def _numbers(value: bytes | str, vr: str, little: bool) -> tuple[float, ...]:
    try:
        if isinstance(value, bytes) and (code := _BINARY.get(vr[:2])):
            numbers = tuple(float(n) for (n,) in struct.iter_unpack("><"[little] + code, value))
        else:
            text = value.decode("latin-1").strip(" \0") if isinstance(value, bytes) else value
            # Some consoles write the decimal comma of their locale.
            numbers = tuple(map(float, text.replace(",", ".").split("\\")))
    except ValueError, struct.error:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()


# The images of a series share most of their values.
_remembered_numbers = lru_cache(maxsize=1024)(_numbers)


@cache
def _standard(keyword: str) -> tuple[int, str]:
    return tag_for_keyword(keyword) or 0, dictionary_VR(keyword)


def _flatten(groups: Iterable[Element | None]) -> Elements:
    return {tag: element for group in groups for tag, element in next(items(group), {}).items()}


def _text(element: Element) -> str:
    value: Any = element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    if isinstance(value, MultiValue | list | tuple):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip(" \0")
