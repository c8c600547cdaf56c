"""What the node answers on one association: who gets in, and what becomes of each object."""

import logging
import time
from collections.abc import Callable
from functools import lru_cache

from pydicom.uid import UID
from pynetdicom.dsutils import create_file_meta, encode_file_meta
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext

from dicom_cad.node import metrics
from dicom_cad.node.arrivals import Sender
from dicom_cad.node.connections import Connection, Connections
from dicom_cad.node.contexts import supported_among
from dicom_cad.node.intake import Intake, Refused, Upload, Visit
from dicom_cad.node.logs import log
from dicom_cad.node.peers import addresses_of, is_loopback
from dicom_cad.node.settings import Settings
from dicom_cad.reactor import Rejection

CALLING_TITLE_UNKNOWN: Rejection = (1, 1, 3)
CALLED_TITLE_UNKNOWN: Rejection = (1, 1, 7)
TRY_LATER: Rejection = (2, 1, 1)
LIMIT_EXCEEDED: Rejection = (2, 3, 2)


class StorageService:
    _visit: Visit | None = None
    _upload: Upload | None = None

    def __init__(
        self,
        settings: Settings,
        intake: Intake,
        connections: Connections,
        connection: Connection,
        address: str,
        secure: bool,
    ) -> None:
        self._settings, self._intake = settings, intake
        self._connections, self._connection = connections, connection
        self._address, self._secure = address, secure

    def admit(self, request: A_ASSOCIATE) -> Rejection | None:
        title, ours = request.calling_ae_title.strip(), self._settings.ae_title
        sender = self._identify(title)
        if isinstance(sender, str):
            for peer in self._settings.senders:
                if peer.ae_title == title and not addresses_of(str(peer.host)):
                    return self._refuse(title, TRY_LATER, f"the host name {peer.host} cannot be resolved")
            return self._refuse(title, CALLING_TITLE_UNKNOWN, sender)
        if (called := request.called_ae_title.strip()) != ours:
            remedy = f"it called {called}: have it call {ours}, or start with --ae-title {called}"
            return self._refuse(title, CALLED_TITLE_UNKNOWN, remedy)
        if not self._connections.associate(self._connection):
            return self._refuse(title, LIMIT_EXCEEDED, "max_associations is reached: it may try again")
        metrics.ASSOCIATIONS.labels("accepted").inc()
        self._visit = self._intake.visit(sender)
        return None

    def contexts(self, request: A_ASSOCIATE) -> list[PresentationContext]:
        return supported_among(request.presentation_context_definition_list)

    def _identify(self, title: str) -> Sender | str:
        """The sender, or what would admit this caller."""
        senders = self._settings.senders
        if not senders and is_loopback(self._address):
            return Sender(title, self._address, destination=None)
        for peer in senders:
            if peer.ae_title == title and peer.is_at(self._address):
                if peer.tls and not self._secure:
                    return f"peer {peer.name} has tls = true: have it call the TLS port"
                return Sender(peer.name, self._address, peer.destination)
        host = f"[{self._address}]" if ":" in self._address else self._address
        return f"to admit it, add --peer {title}@{host}:PORT, with the port on which it takes results"

    def _refuse(self, title: str, rejection: Rejection, remedy: str) -> Rejection:
        metrics.ASSOCIATIONS.labels("busy" if rejection is LIMIT_EXCEEDED else "refused").inc()
        log("caller refused", logging.WARNING, ae_title=title, address=self._address, remedy=remedy)
        return rejection

    def begin(self, class_uid: str, instance_uid: bytes, syntax: UID) -> Callable[[memoryview], object]:
        self._upload = self._intake.upload()
        # Encoding the file's header costs as much as the rest of a small image, and only the UID varies.
        length = len(instance_uid)
        self._upload.write(_file_header(class_uid, length, syntax).replace(b"#" * length, instance_uid, 1))
        return self._upload.write

    def store(self, move_originator: str) -> tuple[int, str | None]:
        assert self._visit and self._upload
        try:
            self._visit.store(self._upload, asked_for=move_originator == self._settings.ae_title)
        except Refused as refusal:
            # An Error Comment is at most 64 ASCII characters (PS3.7 C.4).
            return refusal.status, str(refusal).encode("ascii", "replace").decode().replace("\\", "/")[:64]
        finally:
            self._drop_upload()
            self._connection.progress_at = time.monotonic()
        return 0x0000, None

    def released(self) -> None:
        if self._visit:
            self._visit.end(released=True)

    def close(self) -> None:
        self._drop_upload()
        if self._visit:
            self._visit.end(released=False)

    def _drop_upload(self) -> None:
        if self._upload:
            self._upload.close()
            self._upload = None


@lru_cache(maxsize=256)
def _file_header(class_uid: str, instance_uid_length: int, syntax: UID) -> bytes:
    placeholder = UID("#" * instance_uid_length)
    meta = create_file_meta(
        sop_class_uid=UID(class_uid), sop_instance_uid=placeholder, transfer_syntax=syntax
    )
    return bytes(128) + b"DICM" + encode_file_meta(meta)
