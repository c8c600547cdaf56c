"""Serves one association on one thread that blocks on its socket.

pynetdicom gives each association two threads that poll every millisecond, reads 4 kB at a time, and holds
a message of any size in memory. This drives its state machine, codecs and services without them.
It is the only module that reaches past pynetdicom's public API: pyproject.toml bounds the version, and
tests/node/test_reactor.py fails when the parts that it relies on change.
"""

import socket
import sys
import time
from collections.abc import Callable
from io import BytesIO
from typing import Any, Protocol

from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu_primitives import A_ASSOCIATE, A_RELEASE
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation, AssociationSocket

MAX_PDU_BYTES = 1 << 20
MAX_COMMAND_BYTES = 1 << 16
MAX_REQUEST_BYTES = 1 << 18
IDLE_SECONDS = 300.0

Rejection = tuple[int, int, int]
"""Result, source and reason (PS3.8 9.3.4)."""


class Service(Protocol):
    def admit(self, request: A_ASSOCIATE) -> list[PresentationContext] | Rejection:
        """The contexts to support, or why not."""

    def begin(self, class_uid: UID, instance_uid: UID, syntax: UID) -> Callable[[bytes], object]:
        """A data set is coming: gives the function that takes its fragments."""

    def store(self) -> tuple[int, str | None]:
        """The data set is whole: gives the status and an error comment."""

    def released(self) -> None: ...


def acknowledge_quickly(connection: socket.socket) -> None:
    """A sender that keeps Nagle's algorithm on waits for our ACK, which Linux would delay by 40 ms."""
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class _Socket(AssociationSocket):
    deadline = 0.0
    limit = MAX_REQUEST_BYTES

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > self.limit or self.socket is None:
            raise ConnectionError("PDU longer than agreed")
        buffer = bytearray(nr_bytes)
        rest = memoryview(buffer)
        while rest:
            # A deadline for the whole PDU: a byte now and then does not keep a connection alive.
            self.socket.settimeout(max(self.deadline - time.monotonic(), 1e-3))
            if not (count := self.socket.recv_into(rest)):
                return buffer[: nr_bytes - len(rest)]
            rest = rest[count:]
        return buffer

    def send(self, bytestream: bytes) -> None:
        super().send(bytestream)
        if self.socket is not None:
            acknowledge_quickly(self.socket)


class _Provider(DULServiceProvider):
    """Never started: it acts in its caller's thread."""

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        self._process_recv_primitive()
        self.act()

    def act(self) -> None:
        while not self.event_queue.empty() and not self._kill_thread:
            self.state_machine.do_action(self.event_queue.get())

    def receive(self) -> None:
        self._read_pdu_data()
        self.act()

    @property
    def is_open(self) -> bool:
        return self.state_machine.current_state not in ("Sta1", "Sta13")


class _Fragments(BytesIO):
    """Stands where pynetdicom would gather a data set, and hands each fragment on."""

    def __init__(self, begin: Callable[[], Callable[[bytes], object]]) -> None:
        super().__init__()
        self._begin = begin
        self.take: Callable[[bytes], object] | None = None

    def write(self, fragment: Any) -> int:
        self.take = self.take or self._begin()
        self.take(fragment)
        return len(fragment)


class Reactor:
    def __init__(self, ae: AE, connection: socket.socket, address: Any, service: Service) -> None:
        self._service = service
        self._association = association = Association(ae, "acceptor")
        for event in association.get_events():
            if isinstance(event, evt.NotificationEvent):
                del association._handlers[event]
        association.dul = self._provider = _Provider(association)
        self._socket = _Socket(association, client_socket=connection)
        association.set_socket(self._socket)
        association.acceptor.maximum_length = MAX_PDU_BYTES
        association.acceptor.ae_title = ae.ae_title
        association.acceptor.implementation_version_name = ae.implementation_version_name
        association.requestor.address_info = AddressInformation.from_tuple(address)

    def serve(self, request_deadline: float) -> None:
        """Returns when the association has ended. The caller closes the socket."""
        provider, dimse = self._provider, self._association.dimse
        self._socket.deadline = request_deadline
        provider.act()
        while provider.is_open:
            if dimse.message is None:
                dimse.message = DIMSEMessage()
                dimse.message.data_set = _Fragments(self._begin)
            elif dimse.message.encoded_command_set.tell() > MAX_COMMAND_BYTES:
                self._association.acse.send_abort(2)
                return
            provider.receive()
            self._socket.deadline = time.monotonic() + IDLE_SECONDS
            if provider.is_open and not dimse.msg_queue.empty():
                self._answer(*dimse.msg_queue.get())
            if not provider.to_user_queue.empty():
                self._control(provider.to_user_queue.get())

    def _control(self, primitive: object) -> None:
        association = self._association
        if isinstance(primitive, A_ASSOCIATE):
            association.requestor.primitive = primitive
            answer = self._service.admit(primitive)
            if isinstance(answer, tuple):
                association.acse.send_reject(*answer)
            else:
                # Some senders count the PDU's header in the agreed length, and some do not.
                self._socket.limit = MAX_PDU_BYTES + 6
                association.acceptor.supported_contexts = answer
                association.acse.negotiate_association()
        elif isinstance(primitive, A_RELEASE):
            association.acse.send_release(is_response=True)
            self._service.released()

    def _begin(self) -> Callable[[bytes], object]:
        message: Any = self._association.dimse.message
        command = message.command_set
        syntax = self._association._accepted_cx[message.context_id].transfer_syntax[0]
        return self._service.begin(command.AffectedSOPClassUID, command.AffectedSOPInstanceUID, syntax)

    def _answer(self, context_id: Any, request: Any) -> None:
        if not isinstance(request, C_STORE):
            self._association._serve_request(request, context_id)
            return
        fragments = request.DataSet
        if not (request.is_valid_request and isinstance(fragments, _Fragments) and fragments.take):
            self._association.acse.send_abort(2)
            return
        response = C_STORE()
        response.MessageIDBeingRespondedTo = request.MessageID
        response.AffectedSOPClassUID = request.AffectedSOPClassUID
        response.AffectedSOPInstanceUID = request.AffectedSOPInstanceUID
        response.Status, response.ErrorComment = self._service.store()
        self._association.dimse.send_msg(response, context_id)
