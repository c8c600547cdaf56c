"""Writes that survive a power cut, and that no reader sees half done."""

import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

PART_SUFFIX = ".part"


def write_durably(path: Path, content: bytes | IO[bytes]) -> None:
    part = path.with_name(secrets.token_hex(8) + PART_SUFFIX)
    try:
        try:
            file = part.open("xb")
        except FileNotFoundError:
            make_folder(path.parent)
            file = part.open("xb")
        with file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                shutil.copyfileobj(content, file, 1 << 20)
            file.flush()
            _sync(file.fileno())
        part.replace(path)
    except BaseException:
        with suppress(OSError):
            part.unlink()
        raise
    _sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    if not folder.parent.is_dir():
        make_folder(folder.parent)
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
