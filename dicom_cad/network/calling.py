"""Requests an association of a peer, and reads only while an answer is awaited."""

import socket
import sys
import time
from collections.abc import Callable
from typing import Any, cast

from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.transport import AddressInformation, AssociationSocket

from dicom_cad.network.messages import Messages, Receiver
from dicom_cad.network.transport import IDLE_SECONDS, MAX_PDU_BYTES, BlockingSocket, Provider, drop_logging

_RESPONSE = 0x8000
_CONNECTION_CLOSED = "Evt17"


class _CallingSocket(BlockingSocket):
    limit = MAX_PDU_BYTES + 6
    failure: BaseException | None = None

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
        # It calls this while it handles the error of a connection, which it tells nobody.
        self.failure = self.failure or sys.exception()
        if self.socket is not None:
            self.socket.close()


class _CallingProvider(Provider):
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
            except Exception as error:
                self.socket.failure = error
                self.event_queue.put(_CONNECTION_CLOSED)
                self.act()


class _CallingMessages(Messages):
    @property
    def maximum_pdu_size(self) -> int:
        """A peer may set no limit, or fail to say."""
        return self.assoc.acceptor.maximum_length or MAX_PDU_BYTES

    def is_agreed(self, command_field: bytes) -> bool:
        return bool(int.from_bytes(command_field, "little") & _RESPONSE)

    def get_msg(self, block: bool = False) -> Any:
        provider = cast(_CallingProvider, self.dul)
        while block:
            self.has_progressed = False
            provider.read_until(
                lambda: self.whole or self.has_progressed or not self.msg_queue.empty(), self.dimse_timeout
            )
            if self.whole:
                self.answer(self.whole)
                provider.act()
            elif not self.has_progressed:
                break
        return super().get_msg()


def failure_of(association: Association) -> BaseException | None:
    """The error that ended a `Caller`'s connection, if one did."""
    return cast(_CallingProvider, association.dul).socket.failure


class Caller(AE):
    """Its `associate` gives an association with no threads, which hands what C-GET brings to `receiver`."""

    receiver: Receiver | None = None

    def _create_socket(
        self, assoc: Association, address: AddressInformation, tls_args: Any
    ) -> AssociationSocket:
        drop_logging(assoc)
        assoc.dul, assoc.dimse = _CallingProvider(assoc), _CallingMessages(assoc, self.receiver)
        assoc.start, assoc._is_paused = lambda: None, True  # type: ignore[method-assign]
        transport = _CallingSocket(assoc, address=address)
        transport.tls_args = tls_args
        return transport
