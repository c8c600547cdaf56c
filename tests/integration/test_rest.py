"""What a node holds while nothing comes."""

import shutil
from pathlib import Path

import pytest

from dicom_cad.triage.models import BUNDLED_MODEL
from tests.integration.studies import series, verdicts
from tests.running_node import RunningNode, eventually, peer_of


def test_an_analyst_runs_only_while_series_come_and_keeps_the_model_of_the_start(tmp_path, modality):
    model = Path(shutil.copy(BUNDLED_MODEL, tmp_path))
    with RunningNode(tmp_path, peers=[peer_of(modality)], model=model, analyst_idle_seconds=0.5) as node:
        assert not node.processes()["analyst"]
        model.write_bytes(b"half of a model that is being trained")
        for _ in range(2):
            node.push(modality, images := series())
            assert verdicts(node, modality, images) == ["normal"]
            eventually(lambda: not node.processes()["analyst"])
        assert not [entry for entry in node.log if entry["level"] != "info"]
        if not Path("/proc").is_dir():
            pytest.skip("needs /proc to see the libraries of a process")
        for role in ("listener", "worker"):
            assert not [one for one in node.processes()[role][0].memory_maps() if "numpy" in one.path]
