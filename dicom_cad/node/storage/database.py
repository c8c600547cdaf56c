"""The store: connections to SQLite or PostgreSQL, with the spool that belongs to them."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dicom_cad.errors import DicomCadError
from dicom_cad.node import wake_up
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.logs import log_failure
from dicom_cad.node.storage.spool import Spool

POOL_SIZE = POOL_OVERFLOW = 8
_OLDEST_SQLITE = (3, 35)


class DatabaseDamaged(DicomCadError):
    """The database's file is damaged or gone."""


DatabaseDown = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError, DatabaseDamaged)
"""The errors that are no fault of the work at hand: a server that is away, a full disk, a damaged file."""
DatabaseError = (sa.exc.SQLAlchemyError, DatabaseDamaged)


class Store:
    """All that a node keeps. Making one opens nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.spool = Spool(settings.spool_root)
        self.file = None if settings.database_url else settings.data_dir.absolute() / "node.db"
        self.damage_mark = settings.data_dir / "damaged"
        """Exists from when any process meets damage until a start finds none."""
        self.engine = self._connect(durable=True)

    @cached_property
    def quick_engine(self) -> sa.Engine:
        """For writes that a power cut may take, because the work is then done again."""
        return self._connect(durable=False)

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[sa.Connection]:
        """One transition. The worker is woken for whatever it enqueued."""
        with (self.engine if durable else self.quick_engine).begin() as connection:
            woken = connection.info["queues"] = set[str]()
            yield connection
        for queue in woken:
            wake_up.send(self.settings.data_dir, queue)

    def rows(self, query: sa.Executable) -> list[dict[str, Any]]:
        """The answer to a query, by column."""
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def require_sound(self) -> None:
        """Raises if the database is known to be damaged, or is gone."""
        if self.damage_mark.exists() or (self.file and not self.file.exists()):
            raise self.damaged()

    def damaged(self) -> DatabaseDamaged:
        """Marks the database as damaged, and gives the error to raise."""
        with suppress(OSError):
            self.damage_mark.touch()
        return DatabaseDamaged(
            f"The database {self.file or 'of the node'} is damaged or gone, so no images are taken. Stop the "
            "node and restore it from a backup, or see 'When the database is lost' in docs/operating.md"
        )

    def close(self) -> None:
        """Closes the connections. The next use opens new ones."""
        self.engine.dispose()
        self.quick_engine.dispose()

    def _connect(self, *, durable: bool) -> sa.Engine:
        """An engine that fails within seconds when the database is away, and finds it again unaided."""
        options = {"hide_parameters": True, "max_overflow": POOL_OVERFLOW, "pool_timeout": 20}
        if self.settings.database_url:
            engine = _postgresql(self.settings.database_url.get_secret_value(), options)
        else:
            engine = _sqlite(os.fspath(self.file or ""), options, durable)

        @sa.event.listens_for(engine, "handle_error")
        def notice_damage(context: sa.engine.ExceptionContext) -> None:
            # SQLite's drivers raise their base class for damage alone. PostgreSQL has two codes for it.
            error = context.original_exception
            is_base = self.file and type(error).__name__ == "DatabaseError"
            if is_base or getattr(error, "sqlstate", None) in ("XX001", "XX002"):
                raise self.damaged()

        return engine


def _postgresql(address: str, options: dict[str, Any]) -> sa.Engine:
    try:
        url = sa.make_url(address).set(drivername="postgresql+psycopg")
    except sa.exc.ArgumentError, ValueError:
        raise DicomCadError("database_url is not like postgresql://USER:PASSWORD@HOST/NAME") from None
    timeouts = {
        "connect_timeout": 3,
        "tcp_user_timeout": 5000,
        "keepalives_idle": 2,
        "keepalives_interval": 1,
    }
    return sa.create_engine(url, pool_pre_ping=True, connect_args=timeouts, pool_size=4, **options)


def _sqlite(file: str, options: dict[str, Any], durable: bool) -> sa.Engine:
    url = sa.URL.create("sqlite", database=file)
    engine = sa.create_engine(
        url, module=_sqlite_driver(), connect_args={"timeout": 20}, pool_size=POOL_SIZE, **options
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = "IMMEDIATE"
        for pragma in (
            "journal_mode=WAL",
            "foreign_keys=ON",
            # Otherwise a deleted name stays readable in the file.
            "secure_delete=ON",
            # Each of a pool's connections would come to hold 2 MB, which any write by another makes void.
            "cache_size=-256",
            f"synchronous={'FULL' if durable else 'NORMAL'}",
        ):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _sqlite_driver() -> Any:
    """Python's own, unless its SQLite lacks the RETURNING that DBOS needs."""
    if sqlite3.sqlite_version_info >= _OLDEST_SQLITE:
        return sqlite3.dbapi2
    try:
        from pysqlite3 import dbapi2
    except ImportError:
        raise DicomCadError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the node needs 3.35 or later. Install a "
            "Python that has it (`uv python install`), or set database_url to use PostgreSQL"
        ) from None
    return dbapi2


def patiently(action: Callable[[], object]) -> None:
    """Repeats the action for as long as the database is away."""
    while True:
        try:
            action()
            return
        except DatabaseDown as error:
            log_failure("waiting for the database", error)
            time.sleep(2)


def insert_if_new(connection: sa.Connection, table: sa.Table, **values: object) -> bool:
    """Tells whether the row was new."""
    return connection.execute(_insert_if_new(connection.dialect.name, table), values).first() is not None


@cache
def _insert_if_new(dialect: str, table: sa.Table) -> sa.Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    return insert.on_conflict_do_nothing().returning(*table.primary_key)
