"""What each destination is owed, in which order, and what became of it."""

import logging
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from dicom_cad.node import metrics
from dicom_cad.node.config.peers import USUAL_OBJECTS
from dicom_cad.node.logs import log
from dicom_cad.node.storage import audit, tables, work
from dicom_cad.node.storage.database import Store, insert_if_new
from dicom_cad.node.storage.records import (
    KEPT_BACK,
    MESSAGE,
    REJECTION,
    UNSENT,
    Delivery,
    DeliveryState,
    Result,
    SeriesState,
    Standing,
)
from dicom_cad.node.storage.tables import IS_LATEST, arrivals, deliveries, results, routes, series
from dicom_cad.node.storage.transitions import messages, studies

_OFFERS_IN_A_ROW = 3

_later = series.alias()
# Until a later series of the same UID is judged, it may prove to be a correction of the patient.
_HELD = sa.exists().where(
    series.c.key == deliveries.c.series_key,
    _later.c.series_uid == series.c.series_uid,
    _later.c.place > series.c.place,
    _later.c.state.concat("") == SeriesState.RECEIVING,
)
_sibling = series.alias()
_IS_BEING_JUDGED = (
    sa.exists()
    .where(
        tables.work.c.queue == work.Queue.ANALYSES,
        tables.work.c.subject == _sibling.c.key,
        ~tables.work.c.delayed,
    )
    .correlate(_sibling)
)
_IS_ARRIVING = (
    sa.exists().where(arrivals.c.series_key == _sibling.c.key, ~arrivals.c.released).correlate(_sibling)
)
_UNJUDGED_SIBLING = (
    sa.exists()
    .where(
        studies.same_study(_sibling, series),
        _sibling.c.revision == 0,
        _sibling.c.state.concat("") == SeriesState.RECEIVING,
        _IS_BEING_JUDGED | ((deliveries.c.kind == MESSAGE) & _IS_ARRIVING),
    )
    .correlate(series, deliveries)
)
# An Abnormal result never waits. Any other does, for a series of its study that may prove graver.
_AWAITS_STUDY = sa.exists().where(
    series.c.key == deliveries.c.series_key,
    sa.or_(series.c.verdict == "normal", series.c.verdict == "undetermined"),
    series.c.stale | _UNJUDGED_SIBLING,
)
_OWED = (
    (deliveries.c.destination == sa.bindparam("to"))
    & sa.or_(*(deliveries.c.state == state for state in UNSENT))
    & ((deliveries.c.state == DeliveryState.WAITING) | deliveries.c.resumes)
)
# An object that keeps failing goes behind the others.
_ORDER = (deliveries.c.offers // _OFFERS_IN_A_ROW, deliveries.c.rank, deliveries.c.id)
_NEXT = deliveries.select().where(_OWED, ~_HELD, ~_AWAITS_STUDY).order_by(*_ORDER).limit(1)
_AWAITING = sa.select(deliveries.c.id).where(_OWED, ~_HELD).limit(1)
_THIS = deliveries.update().where(deliveries.c.id == sa.bindparam("which"))
_THIS_IF_OWED = _THIS.where(_OWED)
_OFFER = _THIS.values(offers=deliveries.c.offers + 1).where(
    _OWED, deliveries.c.result_key == sa.bindparam("result")
)
_WAS_OFFERED = sa.exists().where(
    deliveries.c.series_key == series.c.key,
    deliveries.c.destination == routes.c.destination,
    deliveries.c.offers > 0,
)
_TO_ADDRESS = (
    sa.select(*results.c["key", "kinds", "verdict"], series.c.priority, routes.c.destination)
    .add_columns(_WAS_OFFERED.label("was_offered"))
    .where(series.c.key == sa.bindparam("k"), routes.c.series_key == series.c.key)
    .where(IS_LATEST, results.c.standing == Standing.VALID)
)


def address_latest(store: Store, connection: sa.Connection, series_key: str) -> None:
    """Owes each destination what it is to get of the latest result, once, and of the study's verdict."""
    state = DeliveryState.WITHHELD if store.settings.shadow else DeliveryState.WAITING
    for row in connection.execute(_TO_ADDRESS, {"k": series_key}).all():
        peer = store.settings.peer(row.destination)
        # Whatever its rule, a destination that may have a result gets the revision that replaces it.
        if peer and (peer.takes_messages or not (row.verdict in peer.verdicts or row.was_offered)):
            continue
        for kind in row.kinds:
            if kind in (peer.objects if peer else USUAL_OBJECTS):
                entry = {"series_key": series_key, "result_key": row.key, "destination": row.destination}
                _owe(connection, state, _rank(row.verdict, row.priority, kind), kind=kind, **entry)
    for message in messages.owed(store, connection, series_key):
        said = message["message"]
        rank = _rank(said["verdict"], said["priority"], MESSAGE)
        if not message["error"] or state is DeliveryState.WITHHELD:
            _owe(connection, state, rank, **message)
            continue
        _owe(connection, DeliveryState.PARKED, rank, **message)
        unsendable = Delivery(
            0, message["series_key"], message["result_key"], MESSAGE, message["destination"], "", 0
        )
        _report(connection, unsendable, DeliveryState.PARKED, message["error"])


def release_withheld(store: Store, connection: sa.Connection, series_key: str, to: str | None) -> set[str]:
    """Owes the latest result after all, to its destinations or to the one named. Gives those newly owed."""
    study = deliveries.c.series_key.in_([row.key for row in studies.members(connection, series_key)])
    own = study & ((deliveries.c.series_key == series_key) | (deliveries.c.kind == MESSAGE))
    before = set(connection.scalars(sa.select(deliveries.c.id).where(own)))
    if to:
        insert_if_new(connection, routes, series_key=series_key, destination=to)
        address_latest(store, connection, series_key)
    there = deliveries.c.destination == to if to else sa.true()
    withheld = deliveries.update().where(own, there, deliveries.c.state == DeliveryState.WITHHELD)
    owing = withheld.values(state=DeliveryState.WAITING, queued_at=time.time())
    # The release left a withheld result as it was when a revision came.
    replaced = sa.select(results.c.key).join(series).where(series.c.key == series_key)
    replaced = replaced.where(
        (results.c.revision < series.c.revision) | (results.c.standing != Standing.VALID)
    )
    owing = owing.where(deliveries.c.result_key.not_in(replaced))
    names = set(connection.scalars(owing.returning(deliveries.c.destination)))
    for name in sorted(names):
        work.request(connection, work.Queue.DELIVERIES, name)
    added = sa.select(deliveries.c.destination).where(own, deliveries.c.id.not_in(before))
    return names | set(connection.scalars(added))


def address_rejection(connection: sa.Connection, result: Result) -> None:
    """Owes the rejection note wherever an object of the result was offered."""
    offered = sa.select(deliveries.c.destination).filter_by(
        series_key=result.series_key, result_key=result.key
    )
    for name in connection.scalars(offered.where(deliveries.c.offers > 0).distinct()).all():
        entry = {"series_key": result.series_key, "result_key": result.key, "destination": name}
        _owe(connection, DeliveryState.WAITING, 2, kind=REJECTION, **entry)


def _rank(verdict: str | None, priority: str | None, kind: str) -> int:
    has_verdict = kind in ("report", MESSAGE)
    if priority == "urgent":
        return 0 if has_verdict else 1
    return 4 if not has_verdict else 2 if verdict in ("abnormal", None) else 3


def _owe(connection: sa.Connection, state: str, rank: int, **entry: Any) -> None:
    is_new = insert_if_new(connection, deliveries, state=state, rank=rank, queued_at=time.time(), **entry)
    if is_new and state == DeliveryState.WAITING:
        work.request(connection, work.Queue.DELIVERIES, entry["destination"])


def supersede(connection: sa.Connection, series_key: str) -> None:
    """Drops the series' results that have not gone out."""
    kept_back = deliveries.c.state.in_(KEPT_BACK)
    unsent = deliveries.update().where(kept_back, deliveries.c.kind.not_in((REJECTION, MESSAGE)))
    connection.execute(unsent.filter_by(series_key=series_key).values(state=DeliveryState.SUPERSEDED))


def release_held(connection: sa.Connection, series_keys: Collection[str]) -> None:
    """Has the destinations of these series looked at again."""
    if series_keys:
        held = deliveries.c.series_key.in_(list(series_keys)) & deliveries.c.state.in_(UNSENT)
        for name in connection.scalars(sa.select(deliveries.c.destination).where(held).distinct()).all():
            work.request(connection, work.Queue.DELIVERIES, name)


def next_owed(store: Store, destination: str) -> Delivery | None:
    """The most urgent object that may go to the destination now."""
    with store.engine.connect() as connection:
        row = connection.execute(_NEXT, {"to": destination}).first()
    return Delivery.of(row) if row else None


def is_awaiting(store: Store, destination: str) -> bool:
    """Tells whether anything that the destination is owed waits only for the rest of its study."""
    with store.engine.connect() as connection:
        return connection.scalar(_AWAITING, {"to": destination}) is not None


def offering(store: Store, delivery: Delivery) -> bool:
    """Records that the destination may have the object from now on. Tells whether it is still owed."""
    with store.transaction(durable=False) as connection:
        this = {"which": delivery.id, "to": delivery.destination, "result": delivery.result_key}
        return bool(connection.execute(_OFFER, this).rowcount)


def attempted(
    store: Store,
    delivery: Delivery,
    state: DeliveryState,
    error: str = "",
    *,
    resumes: bool = False,
    sop_class: str = "",
) -> None:
    """Records what came of offering one object."""
    this = {"which": delivery.id} | ({} if state is DeliveryState.DELIVERED else {"to": delivery.destination})
    values = {"state": state, "attempts": delivery.attempts + 1, "error": error, "resumes": resumes}
    with store.transaction() as connection:
        connection.execute(
            _THIS_IF_OWED if "to" in this else _THIS, {"sop_class": sop_class, **this, **values}
        )
        _report(connection, delivery, state, error)
    metrics.DELIVERIES.labels(delivery.destination, state.value).inc()


def unreachable(store: Store, destination: str, error: str, park_after: int) -> None:
    """Records one failed connection for all that the destination is owed."""
    owed, to = deliveries.update().where(_OWED), {"to": destination}
    with store.transaction() as connection:
        tried = owed.values(attempts=deliveries.c.attempts + 1, error=error).returning(deliveries.c.attempts)
        attempts = connection.scalars(tried, to).all()
        if max(attempts, default=0) >= park_after:
            parked = owed.filter_by(state=DeliveryState.WAITING).values(
                state=DeliveryState.PARKED, resumes=True
            )
            for row in connection.execute(parked.returning(deliveries), to).all():
                _report(connection, replace(Delivery.of(row), state=""), DeliveryState.PARKED, error)
    metrics.DELIVERIES.labels(destination, DeliveryState.WAITING.value).inc()
    log(
        "destination unreachable",
        logging.WARNING,
        destination=destination,
        waiting=len(attempts),
        error=error,
    )


def _report(connection: sa.Connection, delivery: Delivery, state: DeliveryState, error: str) -> None:
    detail = {"destination": delivery.destination, "object": delivery.kind, "result": delivery.result_key}
    detail |= {"error": error} if error else {}
    if state is DeliveryState.DECLINED and delivery.kind == REJECTION:
        detail["error"] = f"remove the wrong patient's report from {delivery.destination} by hand: {error}"
        audit.record(connection, "rejection declined", audit.NODE, delivery.series_key, **detail)
    elif state in (DeliveryState.WAITING, delivery.state):
        log("delivery put off", logging.WARNING, series=delivery.series_key, **detail)
    else:
        audit.record(connection, state.value, audit.NODE, delivery.series_key, **detail)
