"""Serves an association that a peer requests."""

import socket
import time
from dataclasses import dataclass
from typing import Any, Protocol

from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_ASSOCIATE, A_RELEASE
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation

from dicom_cad.errors import DicomCadError
from dicom_cad.network.messages import Messages, Receiver
from dicom_cad.network.transport import IDLE_SECONDS, MAX_PDU_BYTES, BlockingSocket, Provider, drop_logging

_A_ASSOCIATE_RQ = 1

Rejection = tuple[int, int, int]
"""Result, source and reason (PS3.8 9.3.4)."""


class Service(Receiver, Protocol):
    """What decides on an association and takes its objects."""

    def admit(self, request: A_ASSOCIATE) -> Rejection | None:
        """Why the request is refused, or None."""

    def contexts(self, request: A_ASSOCIATE) -> list[PresentationContext]:
        """Those to support. They must follow from the request alone: the answer is remembered."""

    def released(self) -> None:
        """The peer has released the association."""


@dataclass(frozen=True)
class _Negotiated:
    request: A_ASSOCIATE
    accepted: dict[int, PresentationContext]
    answer: bytes


# A sender makes the same request each time, and negotiating its 128 contexts costs as much as 15 images.
_NEGOTIATED: dict[bytes, _Negotiated] = {}
_MOST_REMEMBERED = 128


class Reactor:
    """One accepted association, served on the calling thread."""

    _request = b""

    def __init__(self, ae: AE, connection: socket.socket, address: Any, service: Service) -> None:
        self._service = service
        self._association = association = Association(ae, "acceptor")
        drop_logging(association)
        association.dul = self._provider = Provider(association)
        association.dimse = self._messages = Messages(association, service)
        self._socket = BlockingSocket(association, client_socket=connection)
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
                provider.act()
            while provider.is_open and not messages.msg_queue.empty():
                context_id, echo = messages.msg_queue.get()
                self._association._serve_request(echo, context_id)  # type: ignore[arg-type]
            if not provider.to_user_queue.empty():
                self._control(provider.to_user_queue.get())

    def _take_request(self, header: bytes) -> None:
        self._request = self._socket.negotiation(header)
        if known := _NEGOTIATED.get(self._request):
            self._provider.state_machine.transition("Sta3")
            self._associate(known.request, known)
        else:
            self._socket.unread = self._request
            self._provider._read_pdu_data()
        self._provider.act()
        if not (known or self._provider.is_open):
            raise DicomCadError(
                "its request is malformed, has an invalid AE title, or is not of protocol version 1"
            )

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
