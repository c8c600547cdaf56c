"""Just enough of the DICOM upper layer (PS3.8) to store and be stored to, on blocking sockets.

It shares no code with the node, costs almost no CPU, and lets a test send bytes that no toolkit would.
"""

import socket
import struct
import sys
from dataclasses import dataclass

REQUEST, ACCEPT, REJECT, DATA, RELEASE, RELEASED, ABORT = range(1, 8)
EXPLICIT, IMPLICIT = "1.2.840.10008.1.2.1", "1.2.840.10008.1.2"
VERIFICATION = "1.2.840.10008.1.1"
MAX_PDU = 1 << 20

_CLASS, _FIELD, _MESSAGE_ID, _ANSWERS, _PRIORITY, _DATA_SET = 0x2, 0x100, 0x110, 0x120, 0x700, 0x800
_STATUS, _INSTANCE = 0x900, 0x1000
_NO_DATA_SET = 0x0101
_IS_COMMAND, _IS_LAST = 1, 2


class Rejected(ConnectionError):
    pass


@dataclass(frozen=True)
class Encoded:
    """A data set as it travels."""

    class_uid: str
    instance_uid: str
    syntax: str
    data: bytes


def pdu(kind, body=bytes(4)):
    return struct.pack(">BxI", kind, len(body)) + body


def _item(kind, body):
    body = body.encode() if isinstance(body, str) else body
    return struct.pack(">BxH", kind, len(body)) + body


def _items(body):
    while body:
        kind, length = struct.unpack_from(">BxH", body)
        yield kind, body[4 : 4 + length]
        body = body[4 + length :]


def _negotiation(kind, titles, contexts):
    user = _item(0x51, struct.pack(">I", MAX_PDU)) + _item(0x52, "2.25.1")
    start = b"\0\1\0\0" + titles + bytes(32) + _item(0x10, "1.2.840.10008.3.1.1.1")
    return pdu(kind, start + b"".join(contexts) + _item(0x50, user))


def request(called, calling, contexts):
    """`contexts` are pairs of class and syntax, which get the IDs 1, 3, 5..."""
    proposed = (
        _item(0x20, bytes([2 * n + 1, 0, 0, 0]) + _item(0x30, class_uid) + _item(0x40, syntax))
        for n, (class_uid, syntax) in enumerate(contexts)
    )
    return _negotiation(REQUEST, f"{called:16}{calling:16}".encode(), proposed)


def _command(elements):
    body = b""
    for number, value in sorted(elements.items()):
        raw = struct.pack("<H", value) if isinstance(value, int) else value.encode() + bytes(len(value) % 2)
        body += struct.pack("<HHI", 0, number, len(raw)) + raw
    return struct.pack("<HHII", 0, 0, 4, len(body)) + body


def _elements(command):
    found = {}
    while command:
        number, length = struct.unpack_from("<xxHI", command)
        found[number], command = command[8 : 8 + length], command[8 + length :]
    return found


def _text(raw):
    return raw.rstrip(b"\0 ").decode()


def _fragment(context_id, flags, content):
    return pdu(DATA, struct.pack(">IBB", len(content) + 2, context_id, flags) + content)


class Link:
    """Either end of a connection."""

    def __init__(self, connection):
        self.socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = connection.makefile("rb", 1 << 16)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self.socket.close()

    def send(self, content):
        self.socket.sendall(content)
        if sys.platform == "linux":
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def read(self):
        """The next PDU's type and body."""
        if len(header := self._reader.read(6)) == 6:
            kind, length = struct.unpack(">BxI", header)
            if len(body := self._reader.read(length)) == length:
                return kind, body
        raise ConnectionError("closed by the peer")

    def read_message(self):
        """Its context ID, command elements and data set, or None if the peer asks for a release."""
        command, data = b"", []
        while True:
            kind, body = self.read()
            if kind == RELEASE:
                return None
            if kind != DATA:
                raise ConnectionError("aborted by the peer")
            rest = memoryview(body)
            while rest:
                length, context_id, flags = struct.unpack_from(">IBB", rest)
                content, rest = rest[6 : 4 + length], rest[4 + length :]
                if flags & _IS_COMMAND:
                    command += content
                else:
                    data.append(content)
                if flags & _IS_LAST:
                    elements = _elements(command)
                    if data or elements[_DATA_SET] == struct.pack("<H", _NO_DATA_SET):
                        return context_id, elements, b"".join(data)


def connect(port, timeout=60):
    return socket.create_connection(("127.0.0.1", port), timeout)


class Association(Link):
    """The sender's end, for objects like these. Leaving without `release` drops the connection."""

    def __init__(self, port, called, calling, objects=(), timeout=60):
        super().__init__(connect(port, timeout))
        self._contexts = list(dict.fromkeys((o.class_uid, o.syntax) for o in objects))
        try:
            self.send(request(called, calling, self._contexts or [(VERIFICATION, IMPLICIT)]))
            kind, body = self.read()
            if kind != ACCEPT:
                raise Rejected(f"association answered with PDU {kind}: {body.hex()}")
        except BaseException:
            self.__exit__()
            raise
        user = dict(_items(dict(_items(body[68:]))[0x50]))
        self._room = (int.from_bytes(user[0x51]) or MAX_PDU) - 6

    def pdus(self, found):
        """Those of a C-STORE request: the command, then the data set."""
        context_id = 2 * self._contexts.index((found.class_uid, found.syntax)) + 1
        command = {_CLASS: found.class_uid, _INSTANCE: found.instance_uid, _FIELD: 1, _MESSAGE_ID: 1}
        yield _fragment(context_id, _IS_COMMAND | _IS_LAST, _command(command | {_PRIORITY: 0, _DATA_SET: 0}))
        for start in range(0, len(found.data) or 1, self._room):
            end = start + self._room
            yield _fragment(context_id, _IS_LAST * (end >= len(found.data)), found.data[start:end])

    def store(self, found):
        self.send(b"".join(self.pdus(found)))
        return self._status()

    def echo(self):
        command = {_CLASS: VERIFICATION, _FIELD: 0x30, _MESSAGE_ID: 1, _DATA_SET: _NO_DATA_SET}
        self.send(_fragment(1, _IS_COMMAND | _IS_LAST, _command(command)))
        return self._status()

    def release(self):
        self.send(pdu(RELEASE))
        self.read()

    def _status(self):
        return int.from_bytes(self.read_message()[1][_STATUS], "little")


def acceptance(body):
    """The answer to a request that takes all its contexts, and their syntaxes by ID."""
    syntaxes = {}
    for kind, context in _items(body[68:]):
        if kind == 0x20:
            offered = [_text(value) for kind, value in _items(context[4:]) if kind == 0x40]
            syntaxes[context[0]] = EXPLICIT if EXPLICIT in offered else offered[0]
    accepted = (_item(0x21, bytes([n, 0, 0, 0]) + _item(0x40, syntax)) for n, syntax in syntaxes.items())
    return _negotiation(ACCEPT, body[4:36], accepted), syntaxes


def response(context_id, elements, data=()):
    """The PDUs of a success, for the request with these elements. `data` are fragments of a data set."""
    field, message_id = (int.from_bytes(elements[number], "little") for number in (_FIELD, _MESSAGE_ID))
    uids = {number: _text(elements[number]) for number in (_CLASS, _INSTANCE) if number in elements}
    answer = {
        _FIELD: 0x8000 | field,
        _ANSWERS: message_id,
        _STATUS: 0,
        _DATA_SET: 0 if data else _NO_DATA_SET,
    }
    pdus = [_fragment(context_id, _IS_COMMAND | _IS_LAST, _command(uids | answer))]
    pdus += (_fragment(context_id, _IS_LAST * (n == len(data)), part) for n, part in enumerate(data, 1))
    return b"".join(pdus)


def accept(connection, take):
    """The receiver's end. Accepts anything uncompressed, and acknowledges when `take(object)` returns."""
    with Link(connection) as link:
        answer, syntaxes = acceptance(link.read()[1])
        link.send(answer)
        while message := link.read_message():
            context_id, elements, data = message
            take(Encoded(_text(elements[_CLASS]), _text(elements[_INSTANCE]), syntaxes[context_id], data))
            link.send(response(context_id, elements))
        link.send(pdu(RELEASED))
