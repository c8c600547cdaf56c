"""What `pull` has asked for and has dealt with."""

import time
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import sqlalchemy as sa

from dicom_cad.node.storage import audit
from dicom_cad.node.storage.database import Store, insert_if_new
from dicom_cad.node.storage.records import Series
from dicom_cad.node.storage.spool import key_of
from dicom_cad.node.storage.tables import look_backs, pulled, results, series
from dicom_cad.node.storage.transitions import deliveries

if TYPE_CHECKING:
    from dicom_cad.node.storage.transitions.arrivals import Batch

FETCH_SECONDS = 24 * 3600
STRAGGLER_SECONDS = 120
"""For so long after a fetch, images of the series still count as part of the look-back."""

# Release 0.1.0 did not note the study until an image came.
_THIS = (look_backs.c.series_uid == sa.bindparam("series")) & sa.or_(
    look_backs.c.study_uid == sa.bindparam("study"), look_backs.c.study_uid == ""
)
_CHANGE = look_backs.update().where(_THIS)
_COUNT = _CHANGE.values(associations=look_backs.c.associations + 1).returning(look_backs)
_UIDS: dict[str, sa.BindParameter[str]] = {
    "series_uid": sa.bindparam("series"),
    "study_uid": sa.bindparam("study"),
}
_ASKED = look_backs.select().filter_by(**_UIDS)
_LATEST = series.select().filter_by(**_UIDS).order_by(-series.c.place)
_LATEST_KEY = _LATEST.with_only_columns(series.c.key)
_LOCK_LATEST = _LATEST_KEY.limit(1).with_for_update()
_JUDGED = sa.select(results.c.images).filter_by(
    series_key=sa.bindparam("k"), revision=sa.bindparam("revision")
)
_PULLED = (
    pulled.select()
    .filter_by(series_key=sa.bindparam("series"))
    .where((pulled.c.study_key == sa.bindparam("study")) | (pulled.c.study_key == ""))
    .order_by(pulled.c.study_key.desc())
)
_UNPULL = pulled.delete().filter_by(
    series_key=sa.bindparam("series_key"), study_key=sa.bindparam("study_key")
)
_END = _CHANGE.where(look_backs.c.until > sa.bindparam("soon")).values(until=sa.bindparam("soon"))


@dataclass(frozen=True)
class Known:
    """What is on record of a series that an archive lists."""

    series: Series | None
    judged: int
    """The number of images behind its latest result."""
    pulled: int
    """The number of images that the archive had when an earlier run dealt with it, or -1."""
    fetched: bool
    associations: int
    moved: bool


def known(store: Store, study_uid: str, series_uid: str) -> Known:
    """Reads it."""
    this = {"series": series_uid, "study": study_uid}
    with store.engine.connect() as connection:
        row = connection.execute(_LATEST, this).first()
        images = connection.scalar(_JUDGED, {"k": row.key, "revision": row.revision}) if row else None
        noted = connection.execute(_PULLED, {name: key_of(uid) for name, uid in this.items()}).first()
        asked = connection.execute(_ASKED, this).first()
    return Known(
        Series.of(row) if row else None,
        len(images or ()),
        noted.images if noted else -1,
        bool(noted and noted.fetched),
        asked.associations if asked else 0,
        bool(asked and asked.moved),
    )


def series_key(store: Store, study_uid: str, series_uid: str) -> str | None:
    """The key of the latest series on record under these UIDs."""
    with store.engine.connect() as connection:
        key: str | None = connection.scalar(_LATEST_KEY, {"series": series_uid, "study": study_uid})
    return key


def asking(
    store: Store, study_uid: str, series_uid: str, peer: str, send_to: tuple[str, ...], moved: bool
) -> None:
    """Call it before fetching a series: it is analysed whatever its age, and goes to `send_to` alone."""
    now, this = time.time(), {"series": series_uid, "study": study_uid}
    still_moving = look_backs.c.moved & (look_backs.c.until >= now)
    values = {"until": now + FETCH_SECONDS, "destination": "\n".join(send_to), "moved": moved or still_moving}
    with store.transaction() as connection:
        insert_if_new(connection, look_backs, series_uid=series_uid, study_uid=study_uid)
        connection.execute(_CHANGE.values(values), this)
        keys = connection.scalars(_LOCK_LATEST, this).all()
        for key, name in product(keys, send_to):
            deliveries.release_withheld(store, connection, key, name)
        detail = {"series_uid": series_uid, "peer": peer, "send_to": ", ".join(send_to) or None}
        audit.record(connection, "asked for", "pull", next(iter(keys), None), **detail)


def answered(store: Store, study_uid: str, series_uid: str, *, refused: bool = False) -> None:
    """Ends a look-back soon. Otherwise a sender that pushes the series later today would get no result."""
    this = {"series": series_uid, "study": study_uid, "soon": time.time() + STRAGGLER_SECONDS}
    with store.transaction() as connection:
        connection.execute(_END.values(moved=False) if refused else _END, this)


def dealt_with(store: Store, study_uid: str, series_uid: str, images: int, *, fetched: bool) -> None:
    """Records a series as fetched whole or ruled out, so that the next run passes it."""
    this = {"series_key": key_of(series_uid), "study_key": key_of(study_uid)}
    # If a power cut takes this note, the next run asks about the series again.
    with store.transaction(durable=False) as connection:
        connection.execute(_UNPULL, this)
        insert_if_new(connection, pulled, images=images, fetched=fetched, **this)


def arrived(connection: sa.Connection, batch: Batch, *, asked_for: bool) -> tuple[bool, list[str]]:
    """Tells whether an association's images belong to a look-back, and where their result goes."""
    this = {"series": batch.heading.series_uid, "study": batch.heading.shown["study_uid"]}
    row, own = connection.execute(_COUNT, this).first(), batch.sender.destinations
    if not row or row.until < time.time():
        return False, [] if row and asked_for else list(own)
    if asked_for:
        # This archive marks what it moves, so whatever else comes of the series was pushed.
        connection.execute(_CHANGE.values(moved=False), this)
    return True, [
        *filter(None, (row.destination or "").split("\n")),
        *(() if asked_for or row.moved else own),
    ]
