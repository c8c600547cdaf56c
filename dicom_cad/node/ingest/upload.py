"""One object on its way in, and the ways in which it can be refused."""

from enum import IntEnum
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from xxhash import xxh3_128

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits
from dicom_cad.node.logs import describe
from dicom_cad.node.storage.database import DatabaseError, Store
from dicom_cad.node.storage.durable import PartFile

TOO_LARGE = f"the object is larger than {limits.MAX_FILE_BYTES >> 20} MiB"
_HELD_BYTES = 1 << 20
"""So much stays in memory, which spares a usual image most of its system calls."""


class Status(IntEnum):
    """Failures of C-STORE (PS3.4 B.2.3), which STOW-RS uses too."""

    OUT_OF_RESOURCES = 0xA700
    DOES_NOT_MATCH = 0xA900
    CANNOT_UNDERSTAND = 0xC000
    OVER_LIMIT = 0xC001


class Refused(DicomCadError):
    """The node does not take the object."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Upload:
    """A Part 10 file on its way in. A large one goes to disk as it comes, up to the limit of size."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._memory = BytesIO()
        self._part: PartFile | None = None
        self._error: Refused | None = None
        self._room = 0
        self.size = 0
        self.digest = xxh3_128()

    def write(self, fragment: bytes | memoryview) -> None:
        """Raises only when the sender should be cut off. Other trouble is told by `Intake.store`."""
        self.size += len(fragment)
        if self.size > 2 * limits.MAX_FILE_BYTES:
            raise Refused(Status.OVER_LIMIT, TOO_LARGE)
        if self.size <= limits.MAX_FILE_BYTES and not self._error:
            try:
                if self.size > self._room:
                    self._require_room(len(fragment))
                    self._room = self.size + _HELD_BYTES
                (self._memory if self.size <= _HELD_BYTES else self.on_disk().file).write(fragment)
                self.digest.update(fragment)
            except (OSError, Refused) as error:
                self._error = as_refusal(error)

    @property
    def file(self) -> BinaryIO:
        """What has come so far. Raises what went wrong in writing it."""
        if self._error:
            raise self._error
        return self._part.file if self._part else self._memory

    def close(self) -> None:
        """Deletes the file, unless it was kept."""
        if self._part:
            self._part.discard()

    def on_disk(self, folder: Path | None = None) -> PartFile:
        """Its file in the spool. If it has none yet, that is written now, in this folder or `incoming`."""
        if not self._part:
            self._part = PartFile(folder or self._store.spool.incoming)
            self._part.file.write(self._memory.getvalue())
            self._part.file.flush()
            self._memory.close()
        return self._part

    def _require_room(self, size: int) -> None:
        # The reserve lets the database, and the results of what is already here, be written.
        if self._store.spool.free_bytes() - size < self._store.settings.min_free_mb << 20:
            raise Refused(Status.OUT_OF_RESOURCES, "the disk is full: less than min_free_mb is left")


def as_refusal(error: Exception) -> Refused:
    """The answer to give. What is the node's own fault tells the sender to try again."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, OSError):
        return Refused(Status.OUT_OF_RESOURCES, f"cannot write to the spool: {describe(error)}")
    if isinstance(error, DatabaseError):
        return Refused(Status.OUT_OF_RESOURCES, "the database is unreachable, full or damaged")
    return Refused(Status.CANNOT_UNDERSTAND, f"cannot be read: {describe(error)}")
