"""Writes that survive a power cut, and that no reader sees half done."""

import os
import random
import sys
from contextlib import suppress
from pathlib import Path

# Asking the system for each name would hand the GIL to another association's thread.
_NAMES = random.Random()


class PartFile:
    """Written in `folder` under a passing name. Either `commit` or `discard` it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{_NAMES.randbytes(8).hex()}.part"
        try:
            self.file = self._path.open("xb+")
        except FileNotFoundError:
            _make_folder(folder)
            self.file = self._path.open("xb+")
        self._committed = False

    def commit(self, path: Path) -> None:
        """Flushes the file to disk, and gives it its name."""
        with self.file:
            self.file.flush()
            _sync(self.file.fileno())
        try:
            self._path.replace(path)
        except FileNotFoundError:
            _make_folder(path.parent)
            self._path.replace(path)
        self._committed = True
        _sync_folder(path.parent)

    def discard(self) -> None:
        """Does nothing after `commit`."""
        if not self._committed:
            for step in (self.file.close, self._path.unlink):
                with suppress(OSError):
                    step()


def write_durably(path: Path, content: bytes) -> None:
    """Writes a whole file, and its folder if need be."""
    part = PartFile(path.parent)
    try:
        part.file.write(content)
        part.commit(path)
    finally:
        part.discard()


def _make_folder(folder: Path) -> None:
    if not folder.parent.is_dir():
        _make_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    _sync_folder(folder.parent)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # Its fsync leaves the data in the drive's cache. Network shares refuse the stronger call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def _sync_folder(folder: Path) -> None:
    # Windows cannot open a folder; NTFS journals the entry with the file.
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
