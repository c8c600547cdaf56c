import copy
import threading
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_cad.node.analysis import pool
from dicom_cad.node.analysis.images import read_images
from dicom_cad.node.analysis.jobs import Stage, silence_for, stage_of
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.storage.records import Arrival
from dicom_cad.node.storage.work import LOOK_BACK, Queue
from dicom_cad.simulator.study import write_datasets
from tests.imaging.samples import ramp, series
from tests.node.rig import ABNORMAL, NORMAL, QUIET, images
from tests.running_node import eventually


def verdicts(rig):
    return [row["verdict"] for row in rig.rows("results")]


@given(st.booleans(), st.integers(1, 3), st.booleans(), st.floats(0, 60), st.floats(0.1, 40))
def test_a_stage_is_reached_just_when_its_silence_is(released, associations, is_open, silence, quiet):
    arrival = Arrival(released, associations, ["one"] * is_open, False)
    reached = stage_of(arrival, silence, quiet)
    for stage in (Stage.RELEASED, Stage.SETTLED, Stage.QUIET):
        assert (reached >= stage) == (silence >= silence_for(stage, arrival, quiet))
    assert (reached is not Stage.QUIET or silence >= quiet) and (
        released or reached in (Stage.ARRIVING, Stage.QUIET)
    )


def test_images_decoded_on_threads_keep_their_names_and_one_that_is_cut_spoils_no_other(tmp_path):
    volume = ramp()
    *sound, cut = paths = write_datasets(series(volume, transfer_syntax="jpeg-2000"), tmp_path)
    cut.write_bytes(cut.read_bytes()[:-100])
    found = read_images(cut.parent, [path.name for path in paths])
    assert [found[path.name].pixels[0].tolist() for path in sound] == volume.pixels[:-1].tolist()
    assert found[cut.name].damage and found[cut.name].pixels is None


def test_objects_built_after_a_kill_show_the_pixels_that_were_judged(rig):
    rig.send(images("A", ABNORMAL))
    with patch.object(rig.analyst, "build_objects", side_effect=SystemExit), pytest.raises(SystemExit):
        rig.run()
    rig.send(images("B", NORMAL))
    rig.restart()
    rig.settle()
    drawn = {
        one.PatientID: rig.made_from[one.SOPInstanceUID] for kind, one in rig.sent if kind == "key_image"
    }
    assert drawn == {"A": {ABNORMAL}, "B": {NORMAL}}


def test_a_late_image_after_retention_takes_no_finding_back(rig):
    *most, late = images("A")
    rig.send(most)
    rig.settle()
    rig.tidy(days_later=8)
    rig.send([late])
    rig.settle()
    assert verdicts(rig) == ["abnormal"] and rig.rows("events", event="late images")
    rig.send(most)
    rig.settle()
    assert verdicts(rig) == ["abnormal", "abnormal"]


def test_a_blank_or_cut_resend_displaces_no_image(rig):
    rig.send(sound := images("A"))
    rig.settle()
    blank, cut = copy.deepcopy(sound[:2])
    blank.PixelData, cut.PixelData = bytes(len(blank.PixelData)), cut.PixelData[:100]
    rig.send([blank, cut])
    rig.settle()
    assert verdicts(rig) == ["abnormal"]


def test_a_failing_analysis_leaves_newer_images_their_turn(rig):
    def fail_while_more_arrive(job):
        rig.send(images("A"))
        raise RuntimeError

    rig.send(images("A"))
    with patch.object(rig.analyst, "examine", fail_while_more_arrive):
        for _ in range(4):
            rig.wait(1)
            rig.run()
    rig.settle()
    assert verdicts(rig) == ["abnormal"]


def test_time_spent_refusing_images_is_not_quiet(rig):
    rig.send(images("A", NORMAL)[:2])
    for _ in range(3):
        rig.wait(QUIET - 1)
        rig.clock.interrupt()
        rig.run(Queue.ANALYSES)
    assert verdicts(rig) == []
    rig.settle()
    assert verdicts(rig) == ["undetermined"]


def test_a_correction_that_overtakes_the_first_analysis_leaves_one_report(rig):
    rig.send(images("WRONG"), released=False)
    rig.send(images("RIGHT"))
    rig.run()
    rig.settle()
    assert (rig.told(), rig.told("rejection")) == (["RIGHT"], [])


def test_a_correction_can_be_undone_but_not_by_one_image(rig):
    for sent in (images("A"), images("B"), images("A")[:1], images("A")):
        assert "B" not in rig.told("rejection")
        rig.send(sent)
        rig.settle()
    assert rig.told("rejection") == ["A", "B"]
    assert {row["patient_id"]: row["verdict"] for row in rig.rows("series")} == {
        "A": "abnormal",
        "B": "withdrawn",
    }


def test_senders_take_turns_and_look_backs_come_last(monkeypatch):
    monkeypatch.setattr(pool.AnalystProcess, "ready", lambda self: None)
    analysts, served, threads = pool.Pool(Settings(analysts=1)), [], []

    def borrow(turn):
        with analysts.borrow(turn):
            served.append(turn)

    with analysts.borrow("bulk"):
        for turn in (LOOK_BACK, "bulk", "bulk", "other", "other"):
            threads.append(threading.Thread(target=borrow, args=(turn,)))
            threads[-1].start()
            eventually(lambda: len(analysts._waiting) == len(threads))
    for thread in threads:
        thread.join()
    assert served == ["other", "bulk", "other", "bulk", LOOK_BACK]
