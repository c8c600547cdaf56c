"""Puts messages together from their fragments, and answers C-STORE requests."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Protocol, cast

from pydicom.uid import UID
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket

MAX_COMMAND_BYTES = 1 << 16
MAX_ANSWER_BYTES = 1 << 22
P_DATA_TF, _WHOLE_COMMAND = 4, 0b11

# Elements of a command set (PS3.7 E.1), and some of their values.
_CLASS_UID, _COMMAND_FIELD, _MESSAGE_ID, _DATA_SET_TYPE, _INSTANCE_UID = (
    0x0002,
    0x0100,
    0x0110,
    0x0800,
    0x1000,
)
_STATUS, _MOVE_ORIGINATOR = 0x0900, 0x1030
_C_STORE_RQ, _C_ECHO_RQ, _NO_DATA_SET = b"\x01\x00", b"\x30\x00", b"\x01\x01"
_PROGRESS = {_COMMAND_FIELD: b"\x10\x80", _STATUS: b"\x00\xff", _DATA_SET_TYPE: _NO_DATA_SET}
"""A pending C-GET response, which follows each image and only counts them."""
_ANY_ID = b"\xfe\xff"


class Receiver(Protocol):
    """What takes the data sets of C-STORE requests."""

    def begin(self, class_uid: str, instance_uid: bytes, syntax: UID) -> Callable[[memoryview], object]:
        """A data set is coming: gives the function that takes its fragments."""

    def store(self, move_originator: str) -> tuple[int, str | None]:
        """The data set is whole: gives the status and an error comment. The originator may be empty."""


class Messages(DIMSEServiceProvider):
    """Streams the data set of a C-STORE request to the receiver, and leaves other messages to pynetdicom.

    Its own way to a primitive and back costs more than writing a small image to disk.
    """

    def __init__(self, association: Association, receiver: Receiver | None) -> None:
        super().__init__(association)
        self._receiver = receiver
        self._command = b""
        self._storing: _Store | None = None
        self.whole: _Store | None = None
        self.has_progressed = False

    def is_agreed(self, command_field: bytes) -> bool:
        """Whether a command other than C-STORE may come on this association."""
        return command_field == _C_ECHO_RQ

    def take_pdu(self, items: memoryview) -> None:
        """The body of a P-DATA-TF PDU (PS3.8 9.3.5, E.2)."""
        while items:
            length, context_id, control = struct.unpack_from(">LBB", items)
            is_command, is_last, fragment = control & 1, control & 2, items[6 : 4 + length]
            if len(fragment) != length - 2 or self.whole or is_command == bool(self._storing or self.message):
                raise ValueError("a fragment that is cut short or out of turn")
            items = items[4 + length :]
            if self._storing:
                self._storing.take(fragment)
                if is_last:
                    self.whole, self._storing = self._storing, None
            elif self.message:
                if cast(BytesIO, self.message.data_set).tell() + len(fragment) > MAX_ANSWER_BYTES:
                    raise ValueError("a data set over the limit")
                self.receive_primitive(_fragment(context_id, fragment, control))
            elif len(self._command) + len(fragment) > MAX_COMMAND_BYTES:
                raise ValueError("a command set over the limit")
            else:
                self._command += fragment
                if is_last:
                    self._begin(context_id, self._command)
                    self._command = b""

    def _begin(self, context_id: int, command: bytes) -> None:
        values = dict(_elements(command))
        is_store = values[_COMMAND_FIELD] == _C_STORE_RQ and values[_DATA_SET_TYPE] != _NO_DATA_SET
        if not (is_store and self._receiver):
            if not self.is_agreed(values[_COMMAND_FIELD]):
                raise ValueError("a service that was not agreed")
            if _PROGRESS.items() <= values.items():
                self.has_progressed = True
            else:
                self.receive_primitive(_fragment(context_id, command))
            return
        context = self.assoc._accepted_cx[context_id]
        class_uid, instance_uid = (values[tag].rstrip(b"\0 ") for tag in (_CLASS_UID, _INSTANCE_UID))
        if not (0 < len(class_uid) <= 64 and 0 < len(instance_uid) <= 64 and len(values[_MESSAGE_ID]) == 2):
            raise ValueError("an invalid C-STORE request")
        take = self._receiver.begin(class_uid.decode(), instance_uid, context.transfer_syntax[0])
        originator = (values.get(_MOVE_ORIGINATOR) or b"").strip(b"\0 ").decode(errors="replace")
        self._storing = _Store(
            context_id, values[_MESSAGE_ID], class_uid.decode(), instance_uid, originator, take
        )

    def answer(self, store: _Store) -> None:
        """Has the receiver store a whole data set, and sends its status."""
        assert self._receiver
        self.whole = None
        status, comment = self._receiver.store(store.move_originator)
        length = len(store.instance_uid)
        command = _response(store.class_uid, length, status, comment)
        command = command.replace(b"#" * length, store.instance_uid, 1).replace(_ANY_ID, store.message_id, 1)
        # Past the state machine, which would only pass it on, at four times the cost.
        head = struct.pack(
            ">BxLLBB", P_DATA_TF, len(command) + 6, len(command) + 2, store.context_id, _WHOLE_COMMAND
        )
        cast(AssociationSocket, self.dul.socket).send(head + command)


@dataclass
class _Store:
    context_id: int
    message_id: bytes
    class_uid: str
    instance_uid: bytes
    move_originator: str
    take: Callable[[memoryview], object]


def _elements(command: bytes) -> Iterator[tuple[int, bytes]]:
    """A command set is flat, and always in implicit VR little endian (PS3.7 6.3.1)."""
    position = 0
    while position + 8 <= len(command):
        group, number, length = struct.unpack_from("<HHL", command, position)
        position += 8 + length
        yield group << 16 | number, command[position - length : position]


def _fragment(context_id: int, content: bytes | memoryview, control: int = _WHOLE_COMMAND) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, bytes([control]) + content))
    return primitive


@lru_cache(maxsize=256)
def _response(class_uid: str, instance_uid_length: int, status: int, comment: str | None) -> bytes:
    """A C-STORE response as pynetdicom encodes it, with blanks for the two values that vary."""
    response = C_STORE()
    response.MessageIDBeingRespondedTo = int.from_bytes(_ANY_ID, "little")
    response.AffectedSOPClassUID = UID(class_uid)
    response.AffectedSOPInstanceUID = UID("#" * instance_uid_length)
    response.Status, response.ErrorComment = status, comment  # type: ignore[assignment]
    message = C_STORE_RSP()
    message.primitive_to_message(response)
    return encode(message.command_set, True, True) or b""
