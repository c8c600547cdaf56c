"""The limit of durable ingest in Python: a socket loop that writes and syncs each object, and reads none."""

import sys
import threading
from functools import partial
from pathlib import Path

from tests.traffic import Server, write_and_sync

if __name__ == "__main__":
    port, folder = sys.argv[1:]
    with Server(partial(write_and_sync, Path(folder)), int(port)):
        threading.Event().wait()
