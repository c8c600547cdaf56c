"""What a test needs from outside the clone. Without it the test skips, except in CI, where it fails."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED_DATA = Path(os.environ.get("REAL_DATA_DIR", ROOT.parent / "shared" / "data"))


def missing(reason):
    if os.environ.get("REQUIRE_ALL_TESTS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    """The path of a system program. pynetdicom's own `storescu` and the like are passed over."""
    folders = [f for f in os.get_exec_path() if not (Path(f).parent / "pyvenv.cfg").exists()]
    found = shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"]))
    return found or missing(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        missing("the real data set is not beside the clone")
    return SHARED_DATA
