"""What the worker records of a series: its outcome, and the steps that follow from it."""

import time
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from dicom_cad.node import metrics
from dicom_cad.node.storage import audit, tables, work
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.records import (
    Arrival,
    Feedback,
    Judged,
    Outcome,
    Result,
    Series,
    SeriesState,
    Skipped,
    Standing,
    is_correction,
)
from dicom_cad.node.storage.tables import arrivals, feedback, results
from dicom_cad.node.storage.transitions import deliveries, reviews, series, studies

_KEY = sa.bindparam("k", type_=sa.Text)
_UID = sa.select(tables.series.c.series_uid).where(tables.series.c.key == _KEY).correlate(None)
_SHARING = tables.series.select().where(tables.series.c.series_uid == _UID.scalar_subquery())
_STANDING = (
    results.select()
    .join(tables.series, tables.IS_LATEST)
    .where(tables.series.c.series_uid == _UID.scalar_subquery(), results.c.standing == Standing.VALID)
)
_RESULTS = results.select().where(results.c.series_key == _KEY).order_by(results.c.revision)
_ARRIVAL = arrivals.select().where(arrivals.c.series_key == _KEY)
_MISFILED = feedback.select().where(feedback.c.series_key == _KEY, feedback.c.misfiled.is_(True))


@dataclass(frozen=True)
class Snapshot:
    """All that is on record of a series at one moment."""

    series: Series
    arrival: Arrival | None
    results: list[Result]
    misfiled: Feedback | None
    namesakes: list[tuple[Series, Result]]
    """The judged series of other patients or studies that have the same UID."""

    @property
    def current(self) -> Result | None:
        """The result that stands."""
        return next((result for result in self.results[-1:] if result.standing == Standing.VALID), None)


def snapshot(store: Store, key: str) -> Snapshot | None:
    """None if there is no such series."""
    with store.engine.connect() as connection:
        rows = {row.key: Series.of(row) for row in connection.execute(_SHARING, {"k": key})}
        arrival, given = (connection.execute(query, {"k": key}).first() for query in (_ARRIVAL, _MISFILED))
        made = [Result.of(row) for row in connection.execute(_RESULTS, {"k": key})]
        own = rows.pop(key, None)
        standing = [Result.of(row) for row in connection.execute(_STANDING, {"k": key})] if rows else []
    if not own:
        return None
    namesakes = [(rows[result.series_key], result) for result in standing if result.series_key in rows]
    return Snapshot(
        own, Arrival.of(arrival) if arrival else None, made, Feedback.of(given) if given else None, namesakes
    )


def concluded(store: Store, claim: work.Claim, seen: Series, outcome: Outcome, *, is_last: bool) -> bool:
    """Records an outcome, and tells whether it stands: images or a correction may have come meanwhile.

    `is_last`: no association can have added images unannounced.
    """
    with store.transaction() as connection:
        studies.lock_patient(connection, seen.patient_id)
        rows = series.lock_all(connection, seen.series_uid)
        row = rows.pop(seen.key, None)
        if not (row and row.revision == seen.revision and work.is_current(connection, claim)):
            return False
        siblings = [other.key for other in studies.members(connection, row.key) if other.key != row.key]
        deliveries.release_held(connection, [*rows, *siblings])
        pixels = outcome.pixels if isinstance(outcome, Judged | Skipped) else row.pixels
        for other in rows.values():
            if other.place > row.place and is_correction(pixels, other.pixels):
                series.correct(store, connection, row, other)
                return False
        if is_last:
            series.close(connection, row.key)
        else:
            connection.execute(arrivals.update().filter_by(series_key=row.key).values(released=False))
        state = SeriesState.SKIPPED if isinstance(outcome, Skipped) else SeriesState.DONE
        series.change(connection, row.key, state=state, pixels=pixels, error="", block=None)
        if isinstance(outcome, Judged):
            _judged(connection, row, outcome)
        elif isinstance(outcome, Skipped):
            series.change(connection, row.key, verdict="skipped", reason=outcome.reason)
            audit.record(connection, "skipped", audit.NODE, row.key, reason=outcome.reason)
            if outcome.by_header and is_last:
                series.change(connection, row.key, has_images=False)
                store.spool.remove(store.spool.image_folder(row.key))
        elif outcome.lacks_images:
            remedy = "the earlier images were deleted, so its report stands: send the whole series again"
            audit.record(connection, "late images", audit.NODE, row.key, remedy=remedy)
        deliveries.address_latest(store, connection, row.key)
        if rows:
            series.correct_earlier(store, connection, row.key, row.series_uid)
    return True


def _judged(connection: sa.Connection, row: sa.Row[Any], outcome: Judged) -> None:
    result = outcome.result
    connection.execute(results.insert(), asdict(result) | {"created_at": time.time(), "kinds": ["report"]})
    shown = {name: getattr(outcome, name) for name in ("probability", "priority", "reason", "needs_repeat")}
    stated = {"verdict": result.verdict, "revision": result.revision}
    series.change(connection, row.key, identity=result.identity, **stated, **shown)
    studies.reported(connection, row.key, outcome.context)
    studies.outdate_others(connection, row.key, is_first=not row.revision)
    if row.revision:
        deliveries.supersede(connection, row.key)
        reviews.revised(
            connection, row, result.revision, is_same=set(row.pixels or [""]) == set(outcome.pixels)
        )
    detail = {"result": result.key, "model": result.model, "report_uid": outcome.report_uid}
    audit.record(connection, "judged", audit.NODE, row.key, **stated, **detail)
    metrics.RESULTS.labels(row.sender, result.verdict).inc()
    if outcome.library_error:
        audit.record(connection, "library failed", audit.NODE, row.key, error=outcome.library_error)


def objects_built(store: Store, seen: Series, result: Result, kinds: list[str], error: str | None) -> None:
    """Records the objects that follow the readable report, and owes them to the destinations."""
    with store.transaction() as connection:
        studies.lock_patient(connection, seen.patient_id)
        series.lock(connection, result.series_key)
        connection.execute(_this(result).values(kinds=["report", *kinds], finished=True))
        deliveries.address_latest(store, connection, result.series_key)
        if error:
            audit.record(connection, "objects not built", audit.NODE, result.series_key, error=error)


def withdrawn(store: Store, result: Result) -> None:
    """Owes a result's rejection note to each destination that may have any of its objects."""
    with store.transaction() as connection:
        connection.execute(_this(result).values(standing=Standing.WITHDRAWN))
        deliveries.address_rejection(connection, result)


def pixels_read(store: Store, key: str, pixels: list[str]) -> None:
    """Records the pixels of a series that release 0.1.0 judged."""
    with store.transaction() as connection:
        if (row := series.lock(connection, key)) and row.pixels is None and row.has_images:
            series.change(connection, key, pixels=pixels)


def failed(store: Store, claim: work.Claim, error: str) -> None:
    """Shows the operator that a series cannot be dealt with, unless newer images may have mended it."""
    with store.transaction() as connection:
        row = series.lock(connection, claim.subject)
        if not (row and work.is_current(connection, claim)):
            return
        # A report that cannot be brought up to date goes out as it is.
        series.change(connection, row.key, stale=False)
        if row.state == SeriesState.FAILED:
            return
        if connection.execute(_ARRIVAL, {"k": row.key}).first():
            series.change(connection, row.key, state=SeriesState.FAILED)
        elif row.error == error:
            return
        series.change(connection, row.key, error=error)
        deliveries.address_latest(store, connection, row.key)
        audit.record(connection, "failed", audit.NODE, row.key, error=error)
        deliveries.release_held(connection, series.lock_all(connection, row.series_uid))


def _this(result: Result) -> sa.Update:
    return results.update().filter_by(series_key=result.series_key, key=result.key)
