"""Moves PDUs between a blocking socket and pynetdicom's state machine, in the caller's thread."""

import math
import socket
import sys
import time
from typing import Any, cast

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider
from pynetdicom.transport import AssociationSocket

from dicom_cad.network.messages import P_DATA_TF, Messages
from dicom_cad.network.tolerance import tolerated

MAX_PDU_BYTES = 1 << 20
MAX_REQUEST_BYTES = 1 << 18
IDLE_SECONDS = 300.0

_READ_AHEAD_BYTES = 1 << 18
_A_ASSOCIATE_AC = 2


def drop_logging(association: Association) -> None:
    """Unbinds pynetdicom's logging handlers, which are slow and quote identifiers."""
    for event in association.get_events():
        if isinstance(event, evt.NotificationEvent):
            del association._handlers[event]


class BlockingSocket(AssociationSocket):
    """A socket that reads whole PDUs within a deadline and a limit of size."""

    deadline = 0.0
    limit = MAX_REQUEST_BYTES
    unread = last_sent = b""
    _buffer = memoryview(b"")
    _start = _end = 0

    def read(self, count: int) -> memoryview:
        """The next bytes, valid until the next call: fresh memory would cost more than receiving them."""
        if count > self.limit or self.socket is None:
            raise ConnectionError("a PDU longer than agreed")
        if self._end - self._start < count:
            self._receive(self.socket, count)
        self._start += count
        return self._buffer[self._start - count : self._start]

    def _receive(self, connection: socket.socket, count: int) -> None:
        """Takes all that has come, since many senders cut an image into PDUs of 16 kB."""
        held = self._buffer[self._start : self._end]
        if (wanted := max(count, min(16 * count, _READ_AHEAD_BYTES))) > len(self._buffer):
            self._buffer = memoryview(bytearray(wanted))
        self._buffer[: len(held)] = held
        self._start, self._end = 0, len(held)
        while self._end < count:
            # A deadline for the whole PDU: a byte now and then does not keep a connection alive.
            left = max(self.deadline - time.monotonic(), 1e-3)
            # Setting it hands the GIL to another association's thread, so near enough will do.
            if not math.isclose(left, connection.gettimeout() or 0, rel_tol=0.01):
                connection.settimeout(left)
            if not (received := connection.recv_into(self._buffer[self._end :])):
                raise ConnectionError("closed by the peer")
            self._end += received

    def negotiation(self, header: memoryview | bytes) -> bytes:
        """The A-ASSOCIATE PDU that begins with this header, without what is to be ignored."""
        kind = header[0]
        return tolerated(kind, bytes(self.read(int.from_bytes(header[2:]))))

    def recv(self, nr_bytes: int) -> bytearray:
        unread, self.unread = self.unread[:nr_bytes], self.unread[nr_bytes:]
        return bytearray(unread or self.read(nr_bytes))

    def send(self, bytestream: bytes) -> None:
        self.last_sent = bytestream
        super().send(bytestream)
        # A peer that keeps Nagle's algorithm on waits for our ACK, which Linux would delay by 40 ms.
        if sys.platform == "linux" and self.socket is not None:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class Provider(DULServiceProvider):
    """The upper layer's service provider. It is never started, and acts in its caller's thread."""

    socket: BlockingSocket

    def take(self, header: memoryview) -> None:
        """Reads the rest of a PDU, and acts on it."""
        if header[0] == P_DATA_TF and self.assoc.is_established:
            cast(Messages, self.assoc.dimse).take_pdu(self.socket.read(int.from_bytes(header[2:])))
        else:
            self.socket.unread = (
                self.socket.negotiation(header) if header[0] == _A_ASSOCIATE_AC else bytes(header)
            )
            self._read_pdu_data()
        self.act()

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        self._process_recv_primitive()
        self.act()

    def act(self) -> None:
        """Runs the state machine over the events that wait."""
        while not self.event_queue.empty() and not self._kill_thread:
            self.state_machine.do_action(self.event_queue.get())

    @property
    def is_open(self) -> bool:
        """Whether more PDUs may come."""
        return self.state_machine.current_state not in ("Sta1", "Sta13") and not self._kill_thread
