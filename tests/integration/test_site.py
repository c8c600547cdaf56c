"""A site's path on a real node: shadow, measure, another model, live, back up, forget."""

import json
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest

from dicom_cad.learning.model_file import read_model_file, write_model_file
from dicom_cad.node.site import backup
from dicom_cad.node.storage.transitions import forgetting
from dicom_cad.reports.reading import read_verdict
from dicom_cad.retrieval.library import Library
from dicom_cad.simulator.study import StudyOptions, make_series
from dicom_cad.triage.models import BUNDLED_MODEL
from tests.console.consoles import node_with_console
from tests.integration.studies import head, reports
from tests.needs import free_port
from tests.node import rig as rigs
from tests.node.test_forgetting import files_with
from tests.postgres import Postgres
from tests.running_node import RunningNode, peer_of


def patient(name, accession, lesion=False):
    images = make_series(
        head(lesion).volume, StudyOptions(patient_name=f"{name}^Given", patient_id=f"{name}-ID")
    )
    for image in images:
        image.AccessionNumber, image.StationName = accession, "ROOM2"
    return images


def run(node, *arguments):
    done = node.command(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def settled(node, *series):
    return [node.settled(images[0].SeriesInstanceUID) for images in series]


def test_from_shadow_through_measurement_and_another_model_to_live(tmp_path, modality):
    ill, well, truth = (
        patient("Ill", "000041", lesion=True),
        patient("Well", "000042"),
        tmp_path / "truth.csv",
    )
    truth.write_text("Accession;Label\n41;abnormal\n42;normal\n")
    bundled, eager = read_model_file(BUNDLED_MODEL), tmp_path / "eager.dcad"
    sha256 = write_model_file(
        eager, bundled.header | {"thresholds": {"lower": 0, "upper": 0}}, bundled.arrays
    )
    with RunningNode(tmp_path, peers=[peer_of(modality)], quiet_seconds=0.5, shadow=True) as node:
        node.push(modality, ill + well)
        settled(node, ill, well)
        line = json.loads(run(node, "evaluate", truth, "--recorded", "--json"))
        assert line["accuracy"] == 1 and all("ROOM2" in scanner for scanner in line["by_scanner"])
        assert "shadow mode" in node.command("send", "--sheet", truth).stderr

        node.stop()
        node.configure(shadow=False)
        node.start()
        assert "Would send 2" in run(node, "send", "--sheet", truth, "--dry-run")
        compared = json.loads(run(node, "rejudge", "--model", eager, "--truth", truth, "--json"))
        assert [row["accession"] for row in compared["changed"]] == ["000042"]
        assert [figures["specificity"] for figures in compared["figures"]] == [1, 0]
        assert [row.revision for row in settled(node, ill, well)] == [1, 1] and not reports(modality, well)

        run(node, "send", "--accession", "000042")
        settled(node, well)
        assert (len(reports(modality, ill)), len(reports(modality, well))) == (0, 1)
        assert "Sending 1" in run(node, "send", "--date", ill[0].StudyDate)
        run(node, "rejudge", "--model", eager, "--send", "--out", tmp_path / "out")
        assert [row.revision for row in settled(node, ill, well)] == [1, 2]
        assert node.logged("judged", revision=2)[0]["model"].endswith(sha256)
    first, second = reports(modality, well)
    assert [read_verdict(report) for report in (first, second, *reports(modality, ill))] == [
        *("normal", "abnormal", "abnormal")
    ]
    assert first.SOPInstanceUID in str(second.PredecessorDocumentsSequence[0])
    assert sha256 in (tmp_path / "out" / "changed.csv").read_text(encoding="utf-8-sig")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_backup_restores_and_a_patient_is_forgotten_while_the_node_runs(tmp_path, modality, database):
    gone, kept = (
        patient("Forgettable", "ACC-GONE", lesion=True),
        patient("Remembered", "ACC-KEPT", lesion=True),
    )
    for image in kept:
        image.PixelData = (image.pixel_array + 1).tobytes()
    away, copy = peer_of(modality, port=free_port()), tmp_path / "copy"
    with Postgres() if database == "postgresql" else nullcontext() as server:
        settings = {"quiet_seconds": 0.5, "database_url": server and server.url}
        with node_with_console(tmp_path / "node", peers=[away], library="data/cases", **settings) as node:
            assert "ok      library: none yet" in node.command("check").stdout
            node.push(modality, gone + kept)
            for key in {entry["series"] for entry in node.wait_for("judged", 2)}:
                node.http.put(
                    f"/api/series/{key}/feedback", json={"label": "abnormal", "diagnosis": "glioma"}
                )
                node.http.put(f"/api/series/{key}/library").raise_for_status()
            run(node, "backup", copy)
            assert "is in use" in node.command("backup", copy).stderr

            # With no settings file, the command still finds the library.
            where = ["--config", node.config] if server else ["--data-dir", node.data_dir]
            command = [sys.executable, "-m", "dicom_cad", "forget", "--patient-id", "Forgettable-ID", *where]
            declined = subprocess.run(command, input="n\n", capture_output=True, text=True)
            assert (
                declined.returncode
                and "ACC-GONE" in declined.stdout
                and "Library cases: 1" in declined.stdout
            )
            assert len(node.rows("series")) == 2
            subprocess.run(command, input="y\n", text=True, check=True)
            assert [row.patient_id for row in node.rows("series")] == ["Remembered-ID"]
            assert (
                len(Library(node.settings.library)) == 1 and len(node.rows("events", event="forgotten")) == 1
            )
            node.store.close()
            uids = gone[0].StudyInstanceUID, gone[0].SeriesInstanceUID, gone[0].SOPInstanceUID
            assert not files_with(node.data_dir, "Forgettable", "ACC-GONE", *uids)
            assert not server or (server.holds("Remembered") and not server.holds("Forgettable"))
            assert "Forgettable" not in json.dumps(node.log)

        shutil.rmtree(tmp_path / "node")
        if server:
            subprocess.run(
                ["pg_restore", "--clean", "--dbname", server.url, copy / "database.dump"], check=True
            )
        restored = {"data_dir": copy, "library": copy / "library", "peers": [peer_of(modality)]}
        with RunningNode(tmp_path / "restored", **restored, **settings) as node:
            assert [row.keep for row in settled(node, gone, kept)] == [True, True]
    assert [len(reports(modality, images)) for images in (gone, kept)] == [1, 1]
    assert len(Library(copy / "library")) == 2 and len(list(copy.glob("images/*/*.dcm"))) == 60


def test_a_backup_is_of_one_moment_though_series_are_deleted_meanwhile(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    with rigs.Rig(tmp_path / "data").running() as rig:
        for name in ("node.json", "database-id"):
            (tmp_path / "data" / name).write_text("")
        rig.send(rigs.images("GOES", series=1) + rigs.images("STAYS", series=2))
        rig.settle()
        copy_folder = backup._copy_folder

        def overtaken(source, target):
            copy_folder(source, target)
            forgetting.forgotten(rig.store, forgetting.series_of(rig.store, "GOES", None), "someone")

        monkeypatch.setattr(backup, "_copy_folder", overtaken)
        copied = backup.back_up(rig.store, tmp_path / "copy", "someone")
    assert (copied.series_with_images, copied.results) == (1, 1)
    assert not files_with(tmp_path / "copy", "1.2.1.0") and files_with(tmp_path / "copy", "STAYS")
