"""Ways to damage an image or an association. Each draws on the generator that it is given, and no other."""

import socket
import struct
from contextlib import suppress
from dataclasses import replace

from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from tests import wire
from tests.traffic import decode

_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_ODD_VALUES = (
    *(
        b"",
        b"0 ",
        b"-1",
        b"NaN ",
        b"inf ",
        b"1e308 ",
        b"1e-320",
        b"99999999999 ",
        b"text",
        b"\\\\",
        b"../../x ",
    ),
    *(b"0\\0\\0 ", b"0\\0\\0\\0\\0\\0 ", b"NaN\\NaN\\NaN ", b"\x1b$B\xff", b"\0\0", b"\xff\xff", b"9" * 4000),
)
_LONG_VRS = {"OB", "OD", "OF", "OL", "OV", "OW", "SQ", "UC", "UN", "UR", "UT"}


def _scrambled(content, start, end, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        content[rng.randrange(start, min(end, len(content)))] = rng.choice([0, 0xFF, rng.randrange(256)])
    return bytes(content)


def _pixels_at(data):
    return data.rindex(_PIXEL_DATA) + 12


def _some_element(found, rng):
    """Where a top-level element begins, where its length and its value do, and where it ends."""
    dataset = decode(found)
    elements = [dataset.get_item(tag) for tag in sorted(dataset.keys()) if tag != Tag("PixelData")]
    element = rng.choice([e for e in elements if isinstance(e, RawDataElement)])
    value = element.value_tell
    start, length = (8, 4) if element.is_implicit_VR else (12, 4) if element.VR in _LONG_VRS else (8, 2)
    return value - start, value - length, value, value + element.length


def header_bytes(found, rng):
    return _scrambled(found.data, 0, _pixels_at(found.data), rng)


def pixel_bytes(found, rng):
    """Mostly near the start, where a compressed image keeps its sizes and tables."""
    start = _pixels_at(found.data)
    return _scrambled(found.data, start, start + rng.choice([64, 200, len(found.data)]), rng)


def odd_value(found, rng):
    _, length, value, end = _some_element(found, rng)
    odd = rng.choice(_ODD_VALUES)
    return found.data[:length] + len(odd).to_bytes(value - length, "little") + odd + found.data[end:]


def wrong_length(found, rng):
    _, length, value, _ = _some_element(found, rng)
    size = value - length
    return found.data[:length] + rng.choice([b"\xff" * size, rng.randbytes(size)]) + found.data[value:]


def element_removed(found, rng):
    start, _, _, end = _some_element(found, rng)
    return found.data[:start] + found.data[end:]


def deep_nesting(found, rng):
    vr = b"" if found.syntax == wire.IMPLICIT else b"SQ\0\0"
    level = b"\x40\x00\x30\xa7" + vr + b"\xff" * 4 + b"\xfe\xff\x00\xe0" + b"\xff" * 4
    close = b"\xfe\xff\x0d\xe0" + bytes(4) + b"\xfe\xff\xdd\xe0" + bytes(4)
    depth, at = rng.choice([10, 100, 5000]), _pixels_at(found.data) - 12
    return found.data[:at] + level * depth + close * depth + found.data[at:]


def truncated(found, rng):
    start = _pixels_at(found.data)
    return found.data[: rng.randrange(rng.choice([start, (start + len(found.data)) // 2]))]


def blanked(found, rng):
    start = _pixels_at(found.data)
    return found.data[:start] + bytes(len(found.data) - start)


def noise(found, rng):
    return rng.randbytes(rng.choice([1, 100, len(found.data)]))


MAY_BE_HARMLESS = (
    header_bytes,
    pixel_bytes,
    odd_value,
    odd_value,
    wrong_length,
    element_removed,
    deep_nesting,
)
DESTROY_THE_IMAGE = (truncated, blanked, noise)


def damaged(found, how, rng):
    return replace(found, data=how(found, rng))


# Each of these takes the PDUs of a C-STORE request, and gives bytes from which no image can be had.


def cut_short(command, data, rng):
    return (command + data)[: rng.randrange(len(command + data))]


def aborted(command, data, rng):
    return command + wire.pdu(wire.ABORT)


def released_in_mid_message(command, data, rng):
    return command + data[:11] + b"\0" + data[12:] + wire.pdu(wire.RELEASE)


def released_early(command, data, rng):
    return wire.pdu(wire.RELEASE)


def data_without_command(command, data, rng):
    return data


def unknown_context(command, data, rng):
    wrong = bytes([rng.choice([0, 2, 99, 255])])
    return command[:10] + wrong + command[11:] + data[:10] + wrong + data[11:]


def huge_pdu(command, data, rng):
    return command + struct.pack(">BxI", wire.DATA, rng.choice([1 << 21, 1 << 31, (1 << 32) - 1])) + data[6:]


def scrambled_command(command, data, rng):
    return _scrambled(command, 0, len(command), rng) + data[:-1]


def stray_pdu(command, data, rng):
    return wire.pdu(rng.randrange(12), rng.randbytes(rng.choice([0, 4, 200])))


BREAK_THE_ASSOCIATION = (
    cut_short,
    aborted,
    released_in_mid_message,
    released_early,
    data_without_command,
    unknown_context,
    huge_pdu,
    scrambled_command,
    stray_pdu,
)


def broken_opening(request, rng):
    """In place of an association request."""
    return rng.choice(
        [
            _scrambled(request, 0, len(request), rng),
            _scrambled(request, 74, len(request), rng),
            request[: rng.randrange(len(request))],
            request * 2,
            rng.randbytes(rng.randrange(1, 300)),
            b"GET / HTTP/1.1\r\n\r\n",
        ]
    )


def send_last(connection, content):
    """Sends these bytes and no more. Raises TimeoutError unless the node then closes its side."""
    try:
        connection.sendall(content)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        while connection.recv(1 << 16):
            pass
    except ConnectionError:
        pass
