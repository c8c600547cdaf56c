"""From bytes to elements, with pydicom's parser, made faster on the files of a series.

Their headers differ in a handful of elements, as do the frames of an Enhanced MR object. Bytes that were seen
in the last one give the same elements again, and only the others go to pydicom. Sequences stay bytes until
they are asked for.
"""

import struct
import threading
from collections.abc import Callable, Iterator
from io import BytesIO

from pydicom import DataElement, Dataset
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits

type Element = DataElement | RawDataElement
type Elements = dict[int, Element]
type StopWhen = Callable[[int, str | None, int], bool]
type _Memory = dict[bytes, tuple[bytes, Elements]]
"""By the bytes of the first tag: the bytes of some elements in a row, and those elements."""

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM_TAGS = {True: b"\xfe\xff\x00\xe0", False: b"\xff\xfe\xe0\x00"}
"""By whether the encoding is little endian."""
TOO_DEEP = f"its sequences are nested deeper than the limit of {limits.MAX_NESTING}"

_CHARACTER_SET, _DELIMITERS, _ITEM = 0x00080005, 0xFFFE, 0xE000
_LONG_VRS, _SHORT_VRS = (
    {vr.encode() for vr in vrs} for vrs in (EXPLICIT_VR_LENGTH_32, EXPLICIT_VR_LENGTH_16)
)
_HEADS = {
    little: [struct.Struct(order + form).unpack_from for form in ("HHL", "HH2sH", "L")]
    for little, order in ((True, "<"), (False, ">"))
}
_LONGEST_KEPT, _MOST_KEPT = 2048, 2000
_LONGEST_RUN, _MOST_RUNS = 8192, 100
_UNREADABLE = (OSError, EOFError, ValueError, LookupError, TypeError, struct.error, RecursionError)

# Single elements are shared, so that a new association starts warm. Runs follow the series of one thread.
_SINGLES: dict[str, _Memory] = {}
_RUNS = threading.local()


def parse_elements(
    buffer: BytesIO, implicit: bool, little: bool, stop_when: StopWhen | None = None
) -> Elements:
    """The next elements, with the buffer left where they end.

    `stop_when` is for a whole header, whose nesting is then checked. It must go by the tag alone.
    """
    content, position = buffer.getvalue(), buffer.tell()
    context = f"{stop_when and stop_when.__qualname__} {implicit} {little}"
    singles, runs = _SINGLES.setdefault(context, {}), vars(_RUNS).setdefault(context, {})
    parser = data_element_generator(buffer, implicit, little, stop_when)
    elements: Elements = {}
    streak: list[tuple[bytes, Elements]] = []
    while True:
        tag = content[position : position + 4]
        if ((known := runs.get(tag)) and content.startswith(known[0], position)) or (
            (known := singles.get(tag)) and content.startswith(known[0], position)
        ):
            elements |= known[1]
            position += len(known[0])
            streak.append(known)
            continue
        if len(streak) > 1 and len(run := b"".join(encoded for encoded, _ in streak)) <= _LONGEST_RUN:
            _remember(
                runs, run, {number: one for _, some in streak for number, one in some.items()}, _MOST_RUNS
            )
        streak.clear()
        if buffer.seek(position) == len(content):
            return elements
        if (
            element := _open_sequence(buffer, content, implicit, little, stop_when) or next(parser, None)
        ) is None:
            return elements
        if stop_when:
            _check_nesting(element, limits.MAX_NESTING)
        elements[number := int(element.tag)] = element
        start, position = position, buffer.tell()
        # The parser must see each character set, which it hands on to the sequences that it unpacks.
        if position - start <= _LONGEST_KEPT and number != _CHARACTER_SET and is_whole(element):
            _remember(singles, content[start:position], {number: element}, _MOST_KEPT)


def is_whole(element: Element) -> bool:
    """Whether it is still bytes, and all of them: pydicom passes on as much of a value as there is."""
    return isinstance(element, RawDataElement) and len(element.value or b"") == element.length


def elements_of(dataset: Dataset) -> Elements:
    """The elements of a dataset, with none converted."""
    return dict(zip(map(int, dataset.keys()), dataset.values(), strict=True))


def items(element: Element | None, *, with_over: int = -1) -> Iterator[Elements]:
    """The items of a sequence, as far as they can be read. Nothing for any other element.

    `with_over` may spare the items that hold no more than so many items themselves.
    """
    if isinstance(element, DataElement):
        if element.VR == "SQ":
            yield from map(elements_of, element.value)
    elif element is not None and isinstance(content := element.value, bytes):
        # PS3.5 6.2.2: inside UN, the encoding is implicit VR little endian.
        implicit = element.is_implicit_VR or element.VR == "UN"
        little = element.is_little_endian or element.VR == "UN"
        position, item = 0, ITEM_TAGS[little]
        try:
            while content.startswith(item, position):
                start, (length,) = position + 8, _HEADS[little][2](content, position + 4)
                end = start + length if length != UNDEFINED_LENGTH else _end(content, start, implicit, little)
                if end is None:
                    (buffer := BytesIO(content)).seek(start)
                    yield parse_elements(buffer, implicit, little)
                    end = buffer.tell()
                elif with_over < 0 or content.count(item, start, end) > with_over:
                    yield parse_elements(BytesIO(content[start:end]), implicit, little)
                position = end
        except _UNREADABLE:
            return


def _remember(memory: _Memory, encoded: bytes, elements: Elements, most: int) -> None:
    if len(memory) >= most:
        memory.clear()
    memory[encoded[:4]] = encoded, elements


def _open_sequence(
    buffer: BytesIO, content: bytes, implicit: bool, little: bool, stop_when: StopWhen | None
) -> RawDataElement | None:
    """The sequence of undefined length that comes next, if one does. pydicom would unpack all of it."""
    position = buffer.tell()
    opening = (b"" if implicit else b"SQ\0\0") + b"\xff\xff\xff\xff"
    if not content.startswith(opening, position + 4):
        return None
    start = position + 4 + len(opening)
    group, number, _ = _HEADS[little][0](content, position)
    if stop_when and stop_when(group << 16 | number, "SQ", UNDEFINED_LENGTH):
        return None
    is_sequence = group < 0x7FE0 and content.startswith(ITEM_TAGS[little], start)
    if not (is_sequence and (end := _end(content, start, implicit, little))):
        return None
    buffer.seek(end)
    value = content[start : end - 8]
    return RawDataElement(BaseTag(group << 16 | number), "SQ", len(value), value, 0, implicit, little)


def _end(content: bytes, position: int, implicit: bool, little: bool) -> int | None:
    """The end of the delimiter that closes what is open here. None leaves an odd encoding to pydicom."""
    implicit_head, explicit_head, long_length = _HEADS[little]
    depth = 1
    try:
        while depth:
            group, number, vr, length = explicit_head(content, position)
            if implicit or group == _DELIMITERS:
                length = implicit_head(content, position)[2]
            elif vr in _LONG_VRS:
                position += 4
                (length,) = long_length(content, position + 4)
                if length == UNDEFINED_LENGTH and vr != b"SQ":
                    return None
            elif vr not in _SHORT_VRS:
                return None
            position += 8
            if group == _DELIMITERS and number != _ITEM:
                depth -= 1
            elif length != UNDEFINED_LENGTH:
                position += length
            elif (depth := depth + 1) > 2 * limits.MAX_NESTING + 1:
                raise DicomCadError(TOO_DEEP)
    except struct.error:
        return None
    return position


def _check_nesting(element: Element, allowed: int) -> None:
    # Each level needs an item, so most sequences need not be parsed to be cleared.
    for item in items(element, with_over=allowed - 1):
        if not allowed:
            raise DicomCadError(TOO_DEEP)
        for inner in item.values():
            _check_nesting(inner, allowed - 1)
