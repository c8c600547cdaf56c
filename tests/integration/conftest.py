import json

import pytest

from dicom_cad.simulator.modality import Modality
from tests.integration.studies import NAME, PATIENT_ID
from tests.running_node import RunningNode, peer_of


@pytest.fixture(scope="module")
def modality():
    with Modality() as modality:
        yield modality


@pytest.fixture(scope="module")
def node(tmp_path_factory, modality):
    with RunningNode(tmp_path_factory.mktemp("node"), peers=[peer_of(modality)], quiet_seconds=0.5) as node:
        yield node
        trail = json.dumps(node.log) + repr(node.rows("events"))
    assert NAME.split("^")[1] not in trail and PATIENT_ID not in trail
    assert [
        entry for entry in node.log if entry.get("level", "error") == "error" or entry["event"] == "failed"
    ] == []
