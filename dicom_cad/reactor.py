"""Runs an association, accepted or requested, on one thread that blocks on its socket.

pynetdicom gives each association two threads that poll every millisecond and can miss a quick answer, reads
4 kB at a time, and holds a message of any size in memory. This drives its state machine, codecs and
services without them.
It is the only module that reaches past pynetdicom's public API: pyproject.toml bounds the version, and
tests/test_reactor.py fails when the parts that it relies on change.
"""

import socket
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any, Protocol, cast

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
MAX_ANSWER_BYTES = 1 << 22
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
_RESPONSE = 0x8000
_A_ASSOCIATE_RQ, _P_DATA_TF = 1, 4
_CONNECTION_CLOSED = "Evt17"
_ANY_ID = b"\xfe\xff"

Rejection = tuple[int, int, int]
"""Result, source and reason (PS3.8 9.3.4)."""


class Receiver(Protocol):
    def begin(self, class_uid: str, instance_uid: bytes, syntax: UID) -> Callable[[memoryview], object]:
        """A data set is coming: gives the function that takes its fragments."""

    def store(self, move_originator: str) -> tuple[int, str | None]:
        """The data set is whole: gives the status and an error comment. The originator may be empty."""


class Service(Receiver, Protocol):
    def admit(self, request: A_ASSOCIATE) -> Rejection | None: ...

    def contexts(self, request: A_ASSOCIATE) -> list[PresentationContext]:
        """Those to support. They must follow from the request alone: the answer is remembered."""

    def released(self) -> None: ...


def _drop_logging(association: Association) -> None:
    for event in association.get_events():
        if isinstance(event, evt.NotificationEvent):
            del association._handlers[event]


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
        # A peer that keeps Nagle's algorithm on waits for our ACK, which Linux would delay by 40 ms.
        if sys.platform == "linux" and self.socket is not None:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class _Provider(DULServiceProvider):
    """Never started: it acts in its caller's thread."""

    socket: _Socket

    def take(self, header: memoryview) -> None:
        """Reads the rest of a PDU, and acts on it."""
        if header[0] == _P_DATA_TF and self.assoc.is_established:
            cast(_Messages, self.assoc.dimse).take_pdu(self.socket.read(int.from_bytes(header[2:])))
        else:
            self.socket.unread = bytes(header)
            self._read_pdu_data()
        self.act()

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        self._process_recv_primitive()
        self.act()

    def act(self) -> None:
        while not self.event_queue.empty() and not self._kill_thread:
            self.state_machine.do_action(self.event_queue.get())

    @property
    def is_open(self) -> bool:
        return self.state_machine.current_state not in ("Sta1", "Sta13") and not self._kill_thread


class _Messages(DIMSEServiceProvider):
    """Streams the data set of a C-STORE request to the receiver, and leaves other messages to pynetdicom.

    Its own way to a primitive and back costs more than writing a small image to disk.
    """

    def __init__(self, association: Association, receiver: Receiver | None) -> None:
        super().__init__(association)
        self._receiver = receiver
        self._command = b""
        self._storing: _Store | None = None
        self.whole: _Store | None = None

    def is_agreed(self, command_field: bytes) -> bool:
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
        values: dict[int, Any] = {
            int(e.tag): e.value for e in data_element_generator(BytesIO(command), True, True)
        }
        is_store = values[_COMMAND_FIELD] == _C_STORE_RQ and values[_DATA_SET_TYPE] != _NO_DATA_SET
        if not (is_store and self._receiver):
            if not self.is_agreed(values[_COMMAND_FIELD]):
                raise ValueError("a service that was not agreed")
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

    def answer(self, store: "_Store") -> None:
        assert self._receiver
        self.whole = None
        status, comment = self._receiver.store(store.move_originator)
        length = len(store.instance_uid)
        command = _response(store.class_uid, length, status, comment)
        command = command.replace(b"#" * length, store.instance_uid, 1).replace(_ANY_ID, store.message_id, 1)
        self.dul.send_pdu(_fragment(store.context_id, command))


@dataclass
class _Store:
    context_id: int
    message_id: bytes
    class_uid: str
    instance_uid: bytes
    move_originator: str
    take: Callable[[memoryview], object]


def _fragment(context_id: int, content: bytes | memoryview, control: int = 0b11) -> P_DATA:
    """By default a whole command."""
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
        _drop_logging(association)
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
            if header[0] == _A_ASSOCIATE_RQ and not self._request:
                self._take_request(bytes(header))
            else:
                provider.take(header)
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
        self._provider.act()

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


class _CallingSocket(_Socket):
    limit = MAX_PDU_BYTES + 6

    def send(self, bytestream: bytes) -> None:
        if self.socket is not None:
            self.socket.settimeout(self.assoc.network_timeout)
        super().send(bytestream)

    def _create_socket(self, address: AddressInformation) -> socket.socket:
        connection = super()._create_socket(address)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _shutdown_socket(self) -> None:
        """pynetdicom's leaves it open if the peer has reset it."""
        if self.socket is not None:
            self.socket.close()


class _CallingProvider(_Provider):
    """Reads only while its caller waits for something."""

    socket: _CallingSocket

    def start(self) -> None:
        self.assoc._dul_ready.set()

    def send_pdu(self, primitive: Any) -> None:
        if isinstance(primitive, A_ASSOCIATE):
            super().send_pdu(primitive)
            self._process_recv_primitive()  # Whether it could connect.
            self.act()
        elif self.is_open:
            super().send_pdu(primitive)

    def act(self) -> None:
        super().act()
        if not self.is_open:
            self.assoc.is_established = False
            self.socket._shutdown_socket()

    def receive_pdu(self, wait: bool = False, timeout: float | None = None) -> Any:
        if wait:
            self.read_until(lambda: False, timeout)
        return super().receive_pdu()

    def read_until(self, has_come: Callable[[], object], seconds: float | None) -> None:
        """Or until the time is up, or the association itself is answered or ended."""
        self.socket.deadline = deadline = time.monotonic() + (seconds or IDLE_SECONDS)
        while self.is_open and self.to_user_queue.empty() and not has_come() and time.monotonic() < deadline:
            try:
                self.take(self.socket.read(6))
            except TimeoutError:
                return
            except Exception:
                self.event_queue.put(_CONNECTION_CLOSED)
                self.act()


class _CallingMessages(_Messages):
    @property
    def maximum_pdu_size(self) -> int:
        """A peer may set no limit, or fail to say."""
        return self.assoc.acceptor.maximum_length or MAX_PDU_BYTES

    def is_agreed(self, command_field: bytes) -> bool:
        return bool(int.from_bytes(command_field, "little") & _RESPONSE)

    def get_msg(self, block: bool = False) -> Any:
        provider = cast(_CallingProvider, self.dul)
        while block:
            provider.read_until(lambda: self.whole or not self.msg_queue.empty(), self.dimse_timeout)
            if not self.whole:
                break
            self.answer(self.whole)
        return super().get_msg()


class Caller(AE):
    """Its `associate` gives an association with no threads, which hands what C-GET brings to `receiver`."""

    receiver: Receiver | None = None

    def _create_socket(
        self, assoc: Association, address: AddressInformation, tls_args: Any
    ) -> AssociationSocket:
        _drop_logging(assoc)
        assoc.dul, assoc.dimse = _CallingProvider(assoc), _CallingMessages(assoc, self.receiver)
        assoc.start, assoc._is_paused = lambda: None, True  # type: ignore[method-assign]
        transport = _CallingSocket(assoc, address=address)
        transport.tls_args = tls_args
        return transport
