"""Clears the database's files of what was deleted from its tables."""

import time

from dicom_cad.errors import DicomCadError
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.tables import metadata

_CHECKPOINTS = 5


def rewrite(store: Store) -> None:
    """Writes the database anew from its rows. Writers wait meanwhile.

    SQLite's `secure_delete` overwrites a row, but not the copy that stayed behind when the row once moved.
    """
    if not store.file:
        with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            # The planner's statistics quote rows too. A table that is in long use fails the command.
            connection.exec_driver_sql("SET lock_timeout = '20s'")
            try:
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(metadata.tables)}")
            finally:
                connection.exec_driver_sql("RESET lock_timeout")
        return
    with store.engine.connect() as connection:
        # Or the copy would pass through the system's temporary folder, which may not be encrypted.
        connection.exec_driver_sql("PRAGMA temp_store=MEMORY")
        connection.exec_driver_sql("VACUUM")
        # The write-ahead log still has the pages as they were.
        for _ in range(_CHECKPOINTS):
            if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                return
            time.sleep(1)
    raise DicomCadError(f"Another program is reading {store.file}. Close it, and run the command again")
