import socket

import pytest

from dicom_cad.errors import DicomCadError
from dicom_cad.simulator.modality import Modality
from tests.integration.studies import key, series, verdicts
from tests.needs import free_port
from tests.postgres import Postgres
from tests.running_node import RunningNode, peer_of


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, postgres, modality):
    folder = tmp_path_factory.mktemp("nodes")
    peers = [peer_of(modality), f"LATE@127.0.0.1:{free_port()}"]
    shared = {
        "database_url": postgres.url,
        "spool_dir": folder / "spool",
        "peers": peers,
        "takeover_seconds": 3,
    }
    with (
        RunningNode(folder / "a", quiet_seconds=3, **shared) as first,
        RunningNode(folder / "b", quiet_seconds=3, **shared) as second,
    ):
        yield first, second


def test_a_series_split_over_two_nodes_gets_one_report(nodes, modality):
    images = series(lesion=True)
    nodes[0].push(modality, images[::2])
    nodes[1].push(modality, images[1::2])
    assert verdicts(nodes[0], modality, images) == ["abnormal"]
    assert len(nodes[1].rows("results", series_key=key(images))) == 1


def test_without_the_database_images_are_refused_and_the_node_recovers_unaided(nodes, postgres, modality):
    images = series()
    postgres.stop()
    with pytest.raises(DicomCadError, match="A700"):
        nodes[0].push(modality, images)
    postgres.start()
    nodes[0].push(modality, images)
    assert verdicts(nodes[0], modality, images) == ["normal"]


def test_another_node_finishes_the_work_of_a_dead_one(nodes):
    first, second = nodes
    second.kill()
    port, images = first.settings.peer("LATE").port, series()
    # The first node dies in the middle of a delivery, which no other may start while it is thought alive.
    with socket.create_server(("127.0.0.1", port)) as hung, Modality("LATE") as sender:
        first.push(sender, images)
        with hung.accept()[0]:
            first.kill()
    with Modality("LATE", port) as late:
        since = len(second.log)
        second.start()
        assert verdicts(second, late, images) == ["normal"]
    assert second.wait_for("took over", since=since)[0]["workflows"] >= 1
