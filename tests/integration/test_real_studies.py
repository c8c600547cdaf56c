"""Real scanners' data, sent and received by DCMTK."""

import csv
import subprocess

import pytest
from pydicom import dcmread

from conformance.validators import dciodvfy, dsrdump
from dicom_cad.imaging.sources import read_scans
from dicom_cad.reports.reading import read_verdict
from dicom_cad.simulator.study import make_study
from tests.integration.studies import is_report, verdicts
from tests.needs import free_port, program
from tests.running_node import RunningNode, eventually, peer_of


@pytest.fixture(scope="module")
def storescp(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("storescp"), free_port()
    with subprocess.Popen([program("storescp"), "-aet", "SCANNER", "-od", folder, str(port)]) as process:
        eventually(lambda: subprocess.run([program("echoscu"), "-q", "127.0.0.1", str(port)]).returncode == 0)
        yield folder, port
        process.kill()


@pytest.fixture(scope="module")
def node(tmp_path_factory, shared_data, storescp, modality):
    peers = [f"SCANNER@127.0.0.1:{storescp[1]}", peer_of(modality)]
    with RunningNode(tmp_path_factory.mktemp("node"), peers=peers, quiet_seconds=1) as node:
        yield node


def dcmtk_push(node, tool, *arguments):
    command = [program(tool), "-aet", "SCANNER", "-aec", node.ae_title, "+sd", "127.0.0.1", str(node.port)]
    subprocess.run([*command, *arguments], check=True)


def series_uid(folder):
    return dcmread(next(folder.iterdir()), stop_before_pixels=True).SeriesInstanceUID


def test_the_tumour_study_comes_back_abnormal_and_its_siblings_get_nothing(node, shared_data, storescp):
    t2 = shared_data / "dicom" / "t2-enhanced-nema"
    siblings = [f for f in (shared_data / "dicom").glob("neg-nema-*") if "mixed" not in f.name]
    dcmtk_push(node, "storescu", "--required", t2, *siblings)
    assert {node.settled(series_uid(folder)).verdict for folder in siblings} == {"skipped"}
    node.settled(series_uid(t2))
    returned = {path: dcmread(path) for path in storescp[0].iterdir()}
    ((path, report),) = [(path, dataset) for path, dataset in returned.items() if is_report(dataset)]
    assert read_verdict(report) == "abnormal"
    assert dciodvfy(path) == dsrdump(path) == []
    assert len(returned) == 3


def test_every_real_series_ends_as_expected(node, shared_data):
    with (shared_data / "dicom.csv").open(encoding="utf-8") as file:
        expected = {shared_data / row["path"]: row["expected"].split(" or ") for row in csv.DictReader(file)}
    dcmtk_push(node, "dcmsend", *expected)
    ended = {folder: node.settled(series_uid(folder)).verdict for folder in expected}
    assert {
        folder.name: verdict for folder, verdict in ended.items() if verdict not in expected[folder]
    } == {}


def test_a_healthy_volunteer_is_not_abnormal(node, modality, shared_data):
    (scan,) = read_scans(shared_data / "volumes" / "ixi" / "IXI002.nii.gz")
    study = make_study(scan.volume)
    node.push(modality, study.datasets)
    assert verdicts(node, modality, study.t2) in (["normal"], ["undetermined"])
