"""dicom-ai-router with its mock model, installed in an environment of its own and bound to loopback."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager

from pydicom.uid import CTImageStorage

from tests.benchmarks.servers import CACHE, server
from tests.needs import free_port, missing

AE_TITLE = "AIROUTER"
_REQUIREMENT = "dicom-ai-router==0.3.0"
_HOME = CACHE / "peers" / "router"
_PYTHON = _HOME / ("Scripts" if os.name == "nt" else "bin") / "python"


def as_ct(datasets):
    """It takes only CT. With no rescale its model finds no lung, which is its quickest case."""
    for dataset in datasets:
        dataset.SOPClassUID, dataset.Modality = CTImageStorage, "CT"
    return datasets


def _install():
    if (_HOME / "installed").exists():
        return
    subprocess.run([sys.executable, "-m", "venv", "--clear", _HOME], check=True)
    if subprocess.run([_PYTHON, "-m", "pip", "install", "--quiet", _REQUIREMENT]).returncode:
        missing(f"{_REQUIREMENT} could not be installed")
    (_HOME / "installed").touch()


@contextmanager
def router(folder, destination):
    """Gives its DICOM port."""
    _install()
    port, model_port = free_port(), free_port()
    settings = {
        "router": {
            "ae_title": AE_TITLE,
            "bind_address": "127.0.0.1",
            "port": port,
            "study_quiet_seconds": 0.3,
            "workdir": str(folder / "router"),
        },
        "pacs": {"ae_title": destination.ae_title, "host": "127.0.0.1", "port": destination.port},
        "ai_endpoints": {"lung-nodule": {"url": f"http://127.0.0.1:{model_port}/infer/lung-nodule"}},
        "rules": [
            {"name": "all", "match": {"Modality": "^CT$"}, "model": "lung-nodule", "series": "largest"}
        ],
        "deid": {},
    }
    config = folder / "router.yaml"
    config.write_text(json.dumps(settings), encoding="utf-8")
    model = [
        _PYTHON,
        "-m",
        "uvicorn",
        "airouter.mock_ai.app:app",
        "--host",
        "127.0.0.1",
        "--port",
        model_port,
    ]
    environment = {"AIROUTER_DEID_SALT": secrets.token_hex(32), "NO_PROXY": "127.0.0.1"}
    with (
        server(model, model_port),
        server([_PYTHON, "-m", "airouter", "serve", "--config", config], port, environment),
    ):
        yield port
