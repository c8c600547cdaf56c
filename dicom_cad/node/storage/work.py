"""Hands work to DBOS in the transaction that causes it. Only keys pass through DBOS.

A series or a destination has one workflow at a time. An earlier one that is still queued finds that its
place is taken, and does nothing.
"""

import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from dicom_cad.node.storage.database import Store, insert_if_new
from dicom_cad.node.storage.records import Row
from dicom_cad.node.storage.tables import work

if TYPE_CHECKING:
    from dbos import DBOSClient, EnqueueOptions

APPLICATION = "dicom-cad"
APPLICATION_VERSION = "2"
"""Constant: DBOS strands work that was started under another."""
LOOK_BACK = "(look-back)"
"""The turn that all look-backs share. A sender's turn is its name."""

_THIS = (work.c.queue == sa.bindparam("q")) & (work.c.subject == sa.bindparam("s"))
_READ, _CHANGE, _DELETE = work.select().where(_THIS), work.update().where(_THIS), work.delete().where(_THIS)
_READY = sa.select(sa.func.count()).where(work.c.queue == sa.bindparam("q"), ~work.c.delayed)
_LOCK = _CHANGE.values(generation=work.c.generation + sa.bindparam("rise")).returning(work)


class Queue(StrEnum):
    """The name of a queue of DBOS, and of the workflow that it runs."""

    ANALYSES = "analyses"
    DELIVERIES = "deliveries"


@dataclass(frozen=True)
class Claim(Row):
    """A workflow's right to act on a series or a destination."""

    queue: str
    subject: str
    turn: str
    workflow: str
    generation: int
    failures: int


def request(connection: sa.Connection, queue: Queue, subject: str, turn: str = "", delay: float = 0) -> None:
    """Sees to it that a workflow will look at the subject as this transaction leaves it."""
    while not (row := _lock(connection, queue, subject, rise=1)):
        insert_if_new(connection, work, queue=queue, subject=subject, turn=turn or "-")
    if not row.workflow or (row.delayed and not delay):
        _enqueue(connection, row, delay, turn=turn or row.turn)


def claim(store: Store, queue: Queue, subject: str, workflow: str) -> Claim | None:
    """A workflow's first call. Gives None if another has taken its place."""
    with store.transaction(durable=False) as connection:
        row = connection.execute(_READ, {"q": queue, "s": subject}).first()
        if row and row.workflow == workflow and row.delayed:
            row = _lock(connection, queue, subject)
            if row and row.workflow == workflow:
                connection.execute(_CHANGE, {"q": queue, "s": subject, "delayed": False})
    return Claim.of(row) if row and row.workflow == workflow else None


def is_current(connection: sa.Connection, claim: Claim) -> bool:
    """Tells whether nothing has been asked of the subject since the claim, and keeps it so."""
    row = _lock(connection, claim.queue, claim.subject)
    return row is not None and (row.workflow, row.generation) == (claim.workflow, claim.generation)


def finish(store: Store, claim: Claim, again_in: float | None, *, failed: bool = False) -> None:
    """A workflow's last call. Another follows after `again_in` seconds, or at once if there is news."""
    with store.transaction(durable=False) as connection:
        row = _lock(connection, claim.queue, claim.subject)
        if not row or row.workflow != claim.workflow:
            return
        delay = again_in if row.generation == claim.generation else 0
        if delay is None:
            connection.execute(_DELETE, {"q": claim.queue, "s": claim.subject})
        else:
            _enqueue(connection, row, delay, failures=row.failures + 1 if failed else 0)


def resume(store: Store, live: Callable[[], Collection[str]], *, delayed_too: bool) -> None:
    """Replaces the workflows that are not among the live ones, and if asked those that wait for a time."""
    with store.engine.connect() as connection:
        rows = connection.execute(work.select().order_by(work.c.due_at)).all()
    alive = live()
    for seen in rows:
        if seen.workflow not in alive or (delayed_too and seen.delayed):
            with store.transaction(durable=False) as connection:
                row = _lock(connection, seen.queue, seen.subject)
                if row and (row.workflow, row.delayed) == (seen.workflow, seen.delayed):
                    _enqueue(connection, row, 0)


def backlog(store: Store, *queues: Queue) -> int:
    """The number of subjects that are being worked on, or wait only for their turn."""
    with store.engine.connect() as connection:
        return sum(connection.scalar(_READY, {"q": queue}) or 0 for queue in queues)


def _lock(connection: sa.Connection, queue: str, subject: str, rise: int = 0) -> sa.Row[Any] | None:
    return connection.execute(_LOCK, {"q": queue, "s": subject, "rise": rise}).first()


def _enqueue(connection: sa.Connection, row: sa.Row[Any], delay: float, **changes: Any) -> None:
    workflow = uuid.uuid4().hex
    options: EnqueueOptions = {
        "queue_name": row.queue,
        "workflow_name": row.queue,
        "workflow_id": workflow,
        "app_version": APPLICATION_VERSION,
    }
    if row.queue == Queue.ANALYSES:
        options["queue_partition_key"] = changes.get("turn", row.turn)
    if delay:
        options["delay_seconds"] = delay
    else:
        connection.info["queues"].add(row.queue)
    client(connection.engine).enqueue_in_transaction(connection, options, row.subject, workflow)
    changes |= {"workflow": workflow, "delayed": delay > 0, "due_at": time.time() + delay}
    connection.execute(_CHANGE, {"q": row.queue, "s": row.subject, **changes})


@lru_cache(maxsize=4)
def client(engine: sa.Engine) -> DBOSClient:
    """DBOS as a process sees it that only enqueues. It is imported on first use."""
    from dbos import DBOSClient, DBOSPortableJSONSerializer

    return DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        lazy=True,
        retry_connection_errors=False,
    )
