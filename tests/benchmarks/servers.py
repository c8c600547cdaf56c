"""Starts the node and its peers for a benchmark, each in processes of its own."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from dicom_cad.simulator.head import Lesion, make_head
from dicom_cad.simulator.study import StudyOptions, make_series
from tests import wire
from tests.needs import ROOT, free_port
from tests.running_node import RunningNode, eventually, peer_of
from tests.usage import AS_INSTALLED

CACHE = ROOT / ".cache"


@contextmanager
def scratch():
    """On the clone's disk, because the system's temporary folder may be in memory, where fsync is free."""
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def head_series(slices=30, side=512, *, lesion=True, seed=1, **options):
    head = make_head(seed, Lesion(side="left") if lesion else None, slices=slices, matrix=(side, side))
    return make_series(head.volume, StudyOptions(**options))


def node_for(folder, destination, *, objects=None, **settings):
    """As it is installed, with the console on."""
    peer = peer_of(destination, **({"objects": objects} if objects else {}))
    return RunningNode(folder, environment=AS_INSTALLED, peers=[peer], http={"port": free_port()}, **settings)


@contextmanager
def server(command, port, environment=None, **options):
    """Gives the process once its port is open."""
    environment = os.environ | AS_INSTALLED | (environment or {})
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=environment, **quiet, **options) as process:
        try:
            eventually(lambda: _is_open(process, port))
            yield process
        finally:
            process.kill()


def _is_open(process, port):
    assert process.poll() is None, f"{process.args} ended with status {process.returncode}"
    try:
        wire.connect(port).close()
    except OSError:
        return False
    return True
