"""Sends a destination what it is owed, the most urgent first, and backs off when it will not take it."""

import time
from contextlib import AbstractContextManager
from typing import Any

from dicom_cad.node.associations import PeerError, Rejected
from dicom_cad.node.clock import backoff
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.delivery.contents import content_of
from dicom_cad.node.delivery.dimse import ClassNotAccepted
from dicom_cad.node.delivery.outputs import Send, output_for
from dicom_cad.node.logs import describe
from dicom_cad.node.storage import work
from dicom_cad.node.storage.database import DatabaseDown, Store, patiently
from dicom_cad.node.storage.records import REJECTION, Delivery, DeliveryState
from dicom_cad.node.storage.transitions import deliveries

PATIENT_ATTEMPTS = 2025
"""A week of pauses. Attempts are counted, because the clock may be stepped."""
REJECTED_ATTEMPTS = 3
"""For a destination that says that its refusal of the connection is for good, or that refuses a message."""
BATCH = 100
_LOOKS, _LOOK_SECONDS = 12, 0.03
_STUDY_SECONDS = 0.5
"""Nothing announces that another series of the study has gone back to waiting for images."""


def deliver(store: Store, claim: work.Claim) -> None:
    """One connection to one destination. The workflow ends by saying when the next is due."""
    destination = claim.subject
    delivery, has_failed = deliveries.next_owed(store, destination), False
    if store.settings.shadow:
        # What was owed before shadow mode was switched on waits until it is switched off.
        work.finish(store, claim, backoff(PATIENT_ATTEMPTS) if delivery else None)
        return
    try:
        if delivery:
            with connect(store.settings, destination) as send:
                for _ in range(BATCH):
                    has_failed = not _offer(store, send, delivery)
                    # Asked anew each time, so that an urgent report overtakes.
                    if not (delivery := _next(store, destination, 0 if has_failed else _LOOKS)) or has_failed:
                        break
    except PeerError as error:
        park_after = REJECTED_ATTEMPTS if error.permanent else PATIENT_ATTEMPTS
        deliveries.unreachable(store, destination, str(error), park_after)
        delivery, has_failed = deliveries.next_owed(store, destination), True
    pause = _STUDY_SECONDS if not delivery and deliveries.is_awaiting(store, destination) else None
    if delivery:
        attempts = (
            PATIENT_ATTEMPTS if delivery.state == DeliveryState.PARKED else max(delivery.attempts - 1, 0)
        )
        pause = backoff(attempts) if has_failed else 0
    work.finish(store, claim, pause, failed=has_failed)


def _next(store: Store, destination: str, looks: int) -> Delivery | None:
    """Waits a moment while series are being judged, since a new connection costs as much as three objects."""
    for _ in range(looks):
        is_busy = work.backlog(store, work.Queue.ANALYSES)
        if (delivery := deliveries.next_owed(store, destination)) or not is_busy:
            return delivery
        time.sleep(_LOOK_SECONDS)
    return deliveries.next_owed(store, destination)


def connect(settings: Settings, destination: str) -> AbstractContextManager[Send[Any]]:
    """A connection to a peer, by its protocol. Entering it raises PeerError if the peer is away."""
    peer = settings.peer(destination)
    if not (peer and peer.can_receive):
        raise PeerError("the settings have no such peer: if it was renamed, retry with --to", permanent=True)
    return output_for(peer).connect(settings, peer)


def _offer(store: Store, send: Send[Any], delivery: Delivery) -> bool:
    """Tells whether to go on to the next object now."""
    if not deliveries.offering(store, delivery):
        return True
    state, message, may_pass, sent_as = DeliveryState.DELIVERED, "", False, ""
    try:
        sent_as = send(delivery.kind, content_of(store, delivery)) or ""
    except PeerError as error:
        state, message = _after(error, delivery), str(error)
        may_pass = state is DeliveryState.WAITING or not error.permanent
    except DatabaseDown:
        raise
    except Exception as error:
        message = f"the object cannot be read: {describe(error)}"
        may_pass = isinstance(error, OSError) and delivery.attempts < REJECTED_ATTEMPTS
        state = DeliveryState.WAITING if may_pass else DeliveryState.PARKED
    # While the answer cannot be written down, sending again would only repeat the object.
    patiently(
        lambda: deliveries.attempted(
            store, delivery, state, message, resumes=may_pass, sop_class=str(sent_as)
        )
    )
    return not may_pass


def _after(error: PeerError, delivery: Delivery) -> DeliveryState:
    is_optional = isinstance(error, ClassNotAccepted) and delivery.kind != "report"
    if is_optional or (error.permanent and delivery.kind == REJECTION):
        return DeliveryState.DECLINED
    is_hopeless = error.permanent or delivery.attempts >= PATIENT_ATTEMPTS
    if isinstance(error, Rejected):
        is_hopeless = delivery.attempts + 1 >= REJECTED_ATTEMPTS
    return DeliveryState.PARKED if is_hopeless else DeliveryState.WAITING
