"""Serves one association on one thread that blocks on its socket.

pynetdicom gives each association two threads that poll every millisecond, reads 4 kB at a time, and holds
a message of any size in memory. This drives its state machine, codecs and services without them.
It is the only module that reaches past pynetdicom's public API: pyproject.toml bounds the version, and
tests/test_reactor.py fails when the parts that it relies on change.
"""

import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from io import BytesIO
from typing import Any, Protocol

from pydicom.filereader import data_element_generator
from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu_primitives import A_ASSOCIATE, A_RELEASE, P_DATA
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation, AssociationSocket

MAX_PDU_BYTES = 1 << 20
MAX_COMMAND_BYTES = 1 << 16
MAX_REQUEST_BYTES = 1 << 18
IDLE_SECONDS = 300.0

# Elements of a command set (PS3.7 E.1), and some of their values.
_CLASS_UID, _COMMAND_FIELD, _MESSAGE_ID, _DATA_SET_TYPE, _INSTANCE_UID = (
    0x0002,
    0x0100,
    0x0110,
    0x0800,
    0x1000,
)
_MOVE_ORIGINATOR = 0x1030
_C_STORE_RQ, _C_ECHO_RQ, _NO_DATA_SET = b"\x01\x00", b"\x30\x00", b"\x01\x01"
_A_ASSOCIATE_RQ, _P_DATA_TF = 1, 4
_ANY_ID = b"\xfe\xff"

Rejection = tuple[int, int, int]
"""Result, source and reason (PS3.8 9.3.4)."""


class Service(Protocol):
    def admit(self, request: A_ASSOCIATE) -> Rejection | None: ...

    def contexts(self, request: A_ASSOCIATE) -> list[PresentationContext]:
        """Those to support. They must follow from the request alone: the answer is remembered."""

    def begin(self, class_uid: str, instance_uid: bytes, syntax: UID) -> Callable[[memoryview], object]:
        """A data set is coming: gives the function that takes its fragments."""

    def store(self, move_originator: str) -> tuple[int, str | None]:
        """The data set is whole: gives the status and an error comment. The originator may be empty."""

    def released(self) -> None: ...


def _acknowledge_quickly(connection: socket.socket) -> None:
    """A sender that keeps Nagle's algorithm on waits for our ACK, which Linux would delay by 40 ms."""
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _tune_requestor(event: evt.Event) -> None:
    association, transport = event.assoc, event.assoc.dul.socket
    if transport and transport.socket:
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # pynetdicom leaves none, and would block for ever on a peer that stops reading.
        transport.socket.settimeout(association.network_timeout)
        transport.recv = partial(_receive, transport.socket)  # type: ignore[method-assign]
    # Its polling thread can miss the call to pause, and then drops a quick response as unexpected.
    get = association.dimse.get_msg
    association.dimse.get_msg = lambda block=False: get(block) if block else (None, None)  # type: ignore[method-assign]


def _receive(connection: socket.socket, count: int) -> bytearray:
    """As much at a time as has come. Gives less than `count` only if the peer has closed."""
    received = bytearray()
    while len(received) < count and (part := connection.recv(min(count - len(received), MAX_PDU_BYTES))):
        received += part
    return received


def _rearm(event: evt.Event) -> None:
    transport = event.assoc.dul.socket
    if transport and (connection := transport.socket):
        with suppress(OSError):
            _acknowledge_quickly(connection)


REQUESTOR_HANDLERS: list[Any] = [(evt.EVT_CONN_OPEN, _tune_requestor), (evt.EVT_DATA_SENT, _rearm)]
"""For `AE.associate(evt_handlers=...)`."""


class _Socket(AssociationSocket):
    deadline = 0.0
    limit = MAX_REQUEST_BYTES
    unread = last_sent = b""
    _buffer = memoryview(b"")

    def read(self, count: int) -> memoryview:
        """Valid until the next call: fresh memory for each PDU would cost more than receiving it."""
        if count > self.limit or self.socket is None:
            raise ConnectionError("a PDU longer than agreed")
        if count > len(self._buffer):
            self._buffer = memoryview(bytearray(count))
        rest = self._buffer[:count]
        while rest:
            # A deadline for the whole PDU: a byte now and then does not keep a connection alive.
            self.socket.settimeout(max(self.deadline - time.monotonic(), 1e-3))
            if not (received := self.socket.recv_into(rest)):
                raise ConnectionError("closed by the peer")
            rest = rest[received:]
        return self._buffer[:count]

    def recv(self, nr_bytes: int) -> bytearray:
        unread, self.unread = self.unread[:nr_bytes], self.unread[nr_bytes:]
        return bytearray(unread or self.read(nr_bytes))

    def send(self, bytestream: bytes) -> None:
        self.last_sent = bytestream
        super().send(bytestream)
        if self.socket is not None:
            _acknowledge_quickly(self.socket)


class _Provider(DULServiceProvider):
    """Never started: it acts in its caller's thread."""

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        self._process_recv_primitive()
        self.act()

    def act(self) -> None:
        while not self.event_queue.empty() and not self._kill_thread:
            self.state_machine.do_action(self.event_queue.get())

    @property
    def is_open(self) -> bool:
        return self.state_machine.current_state not in ("Sta1", "Sta13")


class _Messages(DIMSEServiceProvider):
    """Streams the data set of a C-STORE request to the service, and leaves other messages to pynetdicom.

    Its own way to a primitive and back costs more than writing a small image to disk.
    """

    def __init__(self, association: Association, service: Service) -> None:
        super().__init__(association)
        self._service = service
        self._command = b""
        self._storing: _Store | None = None
        self.whole: _Store | None = None

    def take_pdu(self, items: memoryview) -> None:
        """The body of a P-DATA-TF PDU (PS3.8 9.3.5, E.2)."""
        while items:
            length, context_id, control = struct.unpack_from(">LBB", items)
            is_command, is_last, fragment = control & 1, control & 2, items[6 : 4 + length]
            if len(fragment) != length - 2 or self.whole or is_command == bool(self._storing):
                raise ValueError("a fragment that is cut short or out of turn")
            items = items[4 + length :]
            if self._storing:
                self._storing.take(fragment)
                if is_last:
                    self.whole, self._storing = self._storing, None
            elif len(self._command) + len(fragment) > MAX_COMMAND_BYTES:
                raise ValueError("a command set over the limit")
            else:
                self._command += fragment
                if is_last:
                    self._begin(context_id, self._command)
                    self._command = b""

    def _begin(self, context_id: int, command: bytes) -> None:
        values: dict[int, Any] = {
            int(e.tag): e.value for e in data_element_generator(BytesIO(command), True, True)
        }
        if values[_COMMAND_FIELD] != _C_STORE_RQ or values[_DATA_SET_TYPE] == _NO_DATA_SET:
            if values[_COMMAND_FIELD] != _C_ECHO_RQ:
                raise ValueError("a service that was not agreed")
            self.receive_primitive(_whole_command(context_id, command))
            return
        context = self.assoc._accepted_cx[context_id]
        class_uid, instance_uid = (values[tag].rstrip(b"\0 ") for tag in (_CLASS_UID, _INSTANCE_UID))
        if not (0 < len(class_uid) <= 64 and 0 < len(instance_uid) <= 64 and len(values[_MESSAGE_ID]) == 2):
            raise ValueError("an invalid C-STORE request")
        take = self._service.begin(class_uid.decode(), instance_uid, context.transfer_syntax[0])
        originator = (values.get(_MOVE_ORIGINATOR) or b"").strip(b"\0 ").decode(errors="replace")
        self._storing = _Store(
            context_id, values[_MESSAGE_ID], class_uid.decode(), instance_uid, originator, take
        )

    def answer(self, store: "_Store") -> None:
        self.whole = None
        status, comment = self._service.store(store.move_originator)
        length = len(store.instance_uid)
        command = _response(store.class_uid, length, status, comment)
        command = command.replace(b"#" * length, store.instance_uid, 1).replace(_ANY_ID, store.message_id, 1)
        self.dul.send_pdu(_whole_command(store.context_id, command))


@dataclass
class _Store:
    context_id: int
    message_id: bytes
    class_uid: str
    instance_uid: bytes
    move_originator: str
    take: Callable[[memoryview], object]


def _whole_command(context_id: int, command: bytes) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, b"\x03" + command))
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


@dataclass(frozen=True)
class _Negotiated:
    request: A_ASSOCIATE
    accepted: dict[int, PresentationContext]
    answer: bytes


# A sender makes the same request each time, and negotiating its 128 contexts costs as much as 15 images.
_NEGOTIATED: dict[bytes, _Negotiated] = {}
_MOST_REMEMBERED = 128


class Reactor:
    _request = b""

    def __init__(self, ae: AE, connection: socket.socket, address: Any, service: Service) -> None:
        self._service = service
        self._association = association = Association(ae, "acceptor")
        for event in association.get_events():
            if isinstance(event, evt.NotificationEvent):
                del association._handlers[event]
        association.dul = self._provider = _Provider(association)
        association.dimse = self._messages = _Messages(association, service)
        self._socket = _Socket(association, client_socket=connection)
        association.set_socket(self._socket)
        association.acceptor.maximum_length = MAX_PDU_BYTES
        association.acceptor.ae_title = ae.ae_title
        association.acceptor.implementation_version_name = ae.implementation_version_name
        association.requestor.address_info = AddressInformation.from_tuple(address)

    def serve(self, request_deadline: float) -> None:
        """Returns when the association has ended, or raises if it is broken. The caller closes the socket."""
        provider, messages = self._provider, self._messages
        self._socket.deadline = request_deadline
        provider.act()
        while provider.is_open:
            header = self._socket.read(6)
            if header[0] == _P_DATA_TF and self._association.is_established:
                messages.take_pdu(self._socket.read(int.from_bytes(header[2:])))
            elif header[0] == _A_ASSOCIATE_RQ and not self._request:
                self._take_request(bytes(header))
            else:
                self._socket.unread = bytes(header)
                provider._read_pdu_data()
            provider.act()
            self._socket.deadline = time.monotonic() + IDLE_SECONDS
            if provider.is_open and messages.whole:
                messages.answer(messages.whole)
            while provider.is_open and not messages.msg_queue.empty():
                context_id, echo = messages.msg_queue.get()
                self._association._serve_request(echo, context_id)  # type: ignore[arg-type]
            if not provider.to_user_queue.empty():
                self._control(provider.to_user_queue.get())

    def _take_request(self, header: bytes) -> None:
        self._request = header + self._socket.read(int.from_bytes(header[2:]))
        if known := _NEGOTIATED.get(self._request):
            self._provider.state_machine.transition("Sta3")
            self._associate(known.request, known)
        else:
            self._socket.unread = self._request
            self._provider._read_pdu_data()

    def _associate(self, request: A_ASSOCIATE, known: _Negotiated | None = None) -> None:
        association = self._association
        association.requestor.primitive = request
        if rejection := self._service.admit(request):
            association.acse.send_reject(*rejection)
            return
        # Some senders count the PDU's header in the agreed length, and some do not.
        self._socket.limit = MAX_PDU_BYTES + 6
        if known:
            association._accepted_cx, association.is_established = known.accepted, True
            self._provider.state_machine.transition("Sta6")
            self._socket.send(known.answer)
            return
        association.acceptor.supported_contexts = self._service.contexts(request)
        association.acse.negotiate_association()
        if association.is_established:
            if len(_NEGOTIATED) >= _MOST_REMEMBERED:
                _NEGOTIATED.clear()
            _NEGOTIATED[self._request] = _Negotiated(
                request, association._accepted_cx, self._socket.last_sent
            )

    def _control(self, primitive: object) -> None:
        if isinstance(primitive, A_ASSOCIATE):
            self._associate(primitive)
        elif isinstance(primitive, A_RELEASE):
            self._association.acse.send_release(is_response=True)
            self._service.released()
