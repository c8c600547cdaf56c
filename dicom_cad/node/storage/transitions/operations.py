"""What operators and workers do to the node as a whole: retries, heartbeats and steps of the clock."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from dicom_cad.errors import DicomCadError
from dicom_cad.node.storage import audit, work
from dicom_cad.node.storage.database import Store, insert_if_new
from dicom_cad.node.storage.records import MESSAGE, UNSENT, DeliveryState, SeriesState, Standing
from dicom_cad.node.storage.tables import IS_LATEST, arrivals, deliveries, results, routes, series, workers

CLOCK_STEPPED = "clock stepped"
_LEAST_STEP_SECONDS = 60
_LONGEST_BELIEVED_STOP = 31 * 24 * 3600


def retry(
    store: Store, actor: str, named: Sequence[str] = (), destination: str | None = None
) -> dict[str, int]:
    """Resumes unsent deliveries and failed analyses: all, or those of the named series or the destination.

    A series is named by its key or its UID. Naming one also has its images read again.
    """
    provisional = series.c.has_images & sa.exists().where(IS_LATEST, results.c.provisional)
    again = sa.select(series.c.key, series.c.sender).with_for_update()
    unsent = deliveries.update().where(deliveries.c.state.in_(UNSENT))
    with store.transaction() as connection:
        is_named = series.c.key.in_(named) | series.c.series_uid.in_(named)
        found = connection.execute(sa.select(series.c.key, series.c.series_uid).where(is_named)).all()
        if unknown := [name for name in named if not any(name in row for row in found)]:
            raise DicomCadError(f"No such series is on record: {', '.join(unknown)}")
        if keys := [row.key for row in found]:
            unsent = unsent.where(deliveries.c.series_key.in_(keys))
            again = again.where(series.c.key.in_(keys), series.c.has_images)
        else:
            again = again.where((series.c.state == SeriesState.FAILED) | provisional)
        if destination:
            unsent = unsent.where(deliveries.c.destination == destination)
        afresh = unsent.values(state=DeliveryState.WAITING, attempts=0, resumes=False)
        owed = connection.scalars(afresh.returning(deliveries.c.destination)).all()
        if destination and not (owed or store.settings.peer(destination)):
            raise DicomCadError(f"No peer is named {destination}, and nothing is owed to one")
        rows = [] if destination else connection.execute(again).all()
        for key, sender in rows:
            connection.execute(series.update().filter_by(key=key).values(state=SeriesState.RECEIVING))
            insert_if_new(connection, arrivals, series_key=key, released=True, associations=1)
            unbuilt = results.update().filter_by(series_key=key, standing=Standing.VALID)
            connection.execute(
                unbuilt.where(sa.cast(results.c.kinds, sa.Text) == '["report"]').values(finished=False)
            )
            work.request(connection, work.Queue.ANALYSES, key, sender)
        for name in sorted(set(owed)):
            work.request(connection, work.Queue.DELIVERIES, name)
        resumed = {"deliveries": len(owed), "series": len(rows)}
        for subject in keys or [""]:
            audit.record(
                connection, "retried", actor, subject or None, destination=destination, resumed=resumed
            )
    return resumed


def readdress(store: Store, actor: str, old: str, new: str | None) -> int:
    """Gives a peer what is owed to a name that the settings no longer have, and says how much that is.

    With no peer it is withheld, as in shadow mode.
    """
    peer = store.settings.peer(new) if new else None
    if store.settings.peer(old):
        raise DicomCadError(f"The settings still have a peer named {old}")
    if new and not (peer and peer.can_receive):
        raise DicomCadError(f"No peer named {new} can receive results")
    its, twin = deliveries.update().filter_by(destination=old), deliveries.alias()
    unsent = its.where(deliveries.c.state.in_(UNSENT))
    with store.transaction() as connection:
        kinds = connection.scalars(
            unsent.values(attempts=0, resumes=False).returning(deliveries.c.kind)
        ).all()
        if not kinds:
            raise DicomCadError(f"Nothing is owed to {old}")
        if peer:
            if any((kind == MESSAGE) != peer.takes_messages for kind in kinds):
                raise DicomCadError(f"{new} does not take the kind of result that {old} is owed")
            same = (twin.c[name] == deliveries.c[name] for name in ("series_key", "result_key", "kind"))
            has_it = sa.exists().where(twin.c.destination == new, *same)
            connection.execute(unsent.where(has_it).values(state=DeliveryState.SUPERSEDED))
            connection.execute(unsent.values(state=DeliveryState.WAITING, error=""))
            # What it has been sent moves too, so that corrections and rejection notes follow it.
            connection.execute(its.where(~has_it).values(destination=new))
            routed = sa.select(routes.c.series_key).filter_by(destination=new).correlate(None)
            moved = routes.update().filter_by(destination=old).where(routes.c.series_key.not_in(routed))
            connection.execute(moved.values(destination=new))
            work.request(connection, work.Queue.DELIVERIES, peer.name)
        else:
            connection.execute(unsent.values(state=DeliveryState.WITHHELD))
        connection.execute(routes.delete().filter_by(destination=old))
        audit.record(connection, "readdressed", actor, destination=old, to=new, objects=len(kinds))
    return len(kinds)


def heartbeat(store: Store, node: str, step: float | None) -> dict[str, float]:
    """Notes that the node is alive, and gives the last heartbeat of each of the others.

    `step` is by how much the clock has been stepped since its last heartbeat, or None after a start. Time
    that was stepped over does not count towards retention. Nor does a stop too long to be believed.
    """
    now = time.time()
    with store.transaction(durable=False) as connection:
        insert_if_new(connection, workers, node=node, seen_at=now)
        seen: dict[str, float] = dict(connection.execute(workers.select()).all())
        connection.execute(workers.update().filter_by(node=node).values(seen_at=now))
        if step is None:
            gap = now - max(seen[node], *seen.values())
            step = 0 if 0 <= gap <= _LONGEST_BELIEVED_STOP else gap
        if abs(step) > _LEAST_STEP_SECONDS:
            before = series.c.kept_from <= now - step if step > 0 else series.c.kept_from > now
            connection.execute(series.update().where(before).values(kept_from=series.c.kept_from + step))
            audit.record(connection, CLOCK_STEPPED, node, seconds=round(step))
    return {other: seen_at for other, seen_at in seen.items() if other != node}


def took_over(store: Store, node: str, dead: str, seen_at: float, workflows: int) -> None:
    """Strikes a silent node off the list."""
    with store.transaction() as connection:
        connection.execute(workers.delete().filter_by(node=dead, seen_at=seen_at))
        audit.record(connection, "took over", node, node=dead, workflows=workflows)
