"""What ties series together: the study that they share, and the patient's other studies.

A study is the series that agree on its UID, the patient's ID and the accession number, which is all that a
RIS files a result by.
"""

import math
from typing import Any

import sqlalchemy as sa

from dicom_cad.node.storage import work
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.records import WITHDRAWN, Context, Other, SeriesState, Standing
from dicom_cad.node.storage.tables import IS_LATEST, results, series
from dicom_cad.triage.study import VISIT_SECONDS, Gravity, gravity

type SeriesRow = sa.Row[*tuple[Any, ...]]

_MOST_STUDIES = 100
_COMPARABLE = series.c.verdict.concat("").in_([sa.literal("normal"), sa.literal("abnormal")])
_LATEST = IS_LATEST & (results.c.standing == Standing.VALID)
_ROWS = sa.select(
    *series.c[
        "key", "study_uid", "patient_id", "accession", "study_date", "description", "sender", "first_at"
    ],
    *series.c["state", "verdict", "priority", "needs_repeat", "revision", "leads", "block"],
    results.c.key.label("result_key"),
    results.c.studied_at,
).select_from(series.outerjoin(results, _LATEST))


def same_study(one: sa.FromClause, other: sa.FromClause) -> sa.ColumnElement[bool]:
    """The condition that two rows of `series` are of one study."""
    return sa.and_(
        one.c.study_uid == other.c.study_uid,
        # As expressions, so that the study's index is taken and not the patient's.
        one.c.patient_id.concat("") == other.c.patient_id.concat(""),
        one.c.accession == other.c.accession,
        (one.c.study_uid != "") | (one.c.key == other.c.key),
    )


_own = series.alias()
_OWN = _ROWS.where(series.c.key == sa.bindparam("k"))
_MEMBERS = _ROWS.where(_own.c.key == sa.bindparam("k"), same_study(series, _own))
_OF_PATIENT = _ROWS.where(
    series.c.patient_id == sa.bindparam("patient"),
    series.c.study_uid != sa.bindparam("study"),
    results.c.key.is_not(None),
    _COMPARABLE,
).order_by(series.c.study_date.desc())
_EARLIER = _OF_PATIENT.where(series.c.leads).limit(_MOST_STUDIES)
_LATER = _OF_PATIENT.where(results.c.studied_at >= sa.bindparam("since"))
_CHANGE = series.update().where(series.c.key == sa.bindparam("k"))
_LAST_BLOCKS = (
    sa.select(sa.func.max(series.c.block), sa.func.max(results.c.block))
    .select_from(series.outerjoin(results))
    .where(
        series.c.study_uid == sa.bindparam("study"),
        (series.c.study_uid != "") | (series.c.key == sa.bindparam("k")),
    )
)


def lock_patient(connection: sa.Connection, patient_id: str) -> None:
    """Call it before locking a series: what changes one may change the patient's others.

    SQLite has one writer at a time anyway.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(patient_id))))


def gravity_of(row: SeriesRow) -> Gravity:
    """How much a series weighs in its study."""
    if row.state == SeriesState.CORRECTED:
        return Gravity.WITHDRAWN
    has_verdict = row.verdict not in (None, WITHDRAWN)
    stated = gravity(row.verdict, row.priority, row.needs_repeat) if has_verdict else Gravity.PENDING
    return max(stated, Gravity.FAILED) if row.state == SeriesState.FAILED else stated


def members(connection: sa.Connection, key: str) -> list[SeriesRow]:
    """The series of this one's study, the one that decides first. `result_key` names a result that stands."""
    rows = connection.execute(_MEMBERS, {"k": key}).all()
    return sorted(rows, key=lambda row: (-gravity_of(row), row.first_at, row.key))


def choose_lead(connection: sa.Connection, key: str, *, without: bool = False) -> None:
    """Marks the series that stands for this one's study. `without`: this one is about to be deleted."""
    rows = [row for row in members(connection, key) if not (without and row.key == key)]
    for row in rows:
        if row.leads != (row is rows[0]):
            connection.execute(_CHANGE, {"k": row.key, "leads": row is rows[0]})


def context_for(store: Store, key: str, patient_id: str) -> Context:
    """What the series' next report is to be set beside. It reserves that report's Series Numbers."""
    with store.transaction(durable=False) as connection:
        lock_patient(connection, patient_id)
        connection.execute(_CHANGE.values(block=series.c.block), {"k": key})
        if not (own := _row(connection, key)):
            return Context()
        block = own.block
        if block is None:
            last = connection.execute(_LAST_BLOCKS, {"study": own.study_uid, "k": key}).one()
            block = 1 + max((number for number in last if number is not None), default=-1)
            connection.execute(_CHANGE, {"k": key, "block": block})
        return Context(block, *_others(connection, own))


def reported(connection: sa.Connection, key: str, used: Context) -> None:
    """Notes that the series' report is up to date, unless its context has changed since that was read."""
    if own := _row(connection, key):
        now = Context(used.block, *_others(connection, own))
        is_stale = now.relevant_to(gravity_of(own), own.studied_at) != used.relevant_to(
            gravity_of(own), own.studied_at
        )
        connection.execute(_CHANGE, {"k": key, "stale": is_stale, "block": None})


def outdate_others(connection: sa.Connection, key: str, *, is_first: bool = False) -> None:
    """Has the reports that may mention this series looked at again. Call it while its result stands.

    `is_first`: the result is its first, which no report can have mentioned yet.
    """
    rows = members(connection, key)
    own = next(row for row in rows if row.key == key)
    others = [row for row in rows if row.result_key and row is not own]
    if is_first:
        others = [row for row in others if gravity_of(own).is_graver_than(gravity_of(row))]
    # Only a result of release 0.1.0 can be without a time and still have been compared with.
    if own.result_key and own.patient_id and not (is_first and own.studied_at is None):
        since = -math.inf if own.studied_at is None else own.studied_at + VISIT_SECONDS
        others += connection.execute(
            _LATER, {"patient": own.patient_id, "study": own.study_uid, "since": since}
        )
    for row in others:
        connection.execute(_CHANGE, {"k": row.key, "stale": True})
        # One that is being judged comes to it afterwards, and a request would make it start again.
        if row.state != SeriesState.RECEIVING:
            work.request(connection, work.Queue.ANALYSES, row.key, row.sender)


def _row(connection: sa.Connection, key: str) -> SeriesRow | None:
    return connection.execute(_OWN, {"k": key}).first()


def _others(connection: sa.Connection, own: SeriesRow) -> tuple[Other | None, tuple[Other, ...]]:
    siblings = (row for row in members(connection, own.key) if row.result_key and row.key != own.key)
    earlier = (
        connection.execute(_EARLIER, {"patient": own.patient_id, "study": own.study_uid})
        if own.patient_id
        else ()
    )
    return next(map(_other, siblings), None), tuple(map(_other, earlier))


def _other(row: SeriesRow) -> Other:
    weight = gravity(row.verdict, row.priority, row.needs_repeat)
    return Other(row.key, row.result_key, row.revision, weight, row.study_date, row.studied_at)
