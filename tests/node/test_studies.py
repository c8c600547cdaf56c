"""One answer for a study, the rules for who gets it, and the comparison with the last study."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from dicom_cad.node.analysis import analyst
from dicom_cad.node.associations import ConnectionLost, PeerError, Rejected
from dicom_cad.node.storage.queries import studies
from dicom_cad.node.storage.queries.overview import overview
from dicom_cad.node.storage.transitions import operations
from dicom_cad.node.storage.transitions.deliveries import release_withheld
from dicom_cad.node.storage.work import Queue
from dicom_cad.reports.messages.hl7 import write_hl7
from dicom_cad.reports.reading import read_lines, read_verdict
from dicom_cad.triage.assessment import Region, Side, Verdict
from tests.node import rig as rigs
from tests.node.rig import ABNORMAL, NORMAL, URGENT, Rig, images

PEERS = [
    {"ae_title": "PACS", "host": "127.0.0.1", "port": 1, "send_to": ["PACS", "RIS", "ALARM", "PAGER"]},
    {"name": "RIS", "protocol": "hl7", "host": "127.0.0.1", "port": 1},
    {"ae_title": "ALARM", "host": "127.0.0.1", "port": 1, "verdicts": "abnormal"},
    {"name": "PAGER", "protocol": "webhook", "url": "http://127.0.0.1:1", "verdicts": ["abnormal"]},
]


def with_volumes(scan, model, **_):
    """An abnormal brain has one lesion, of ten times its number in mL. A gap asks for a repeat."""
    analysis = rigs._analyse(scan, model)
    found, ml = analysis.assessment, 10.0 * max(rigs.brains_in(scan), default=0)
    lesion = Region(Side.LEFT, 0.9, 30, 0, (), volume_ml=ml, centre_mm=(30.0, 0.0, 0.0))
    regions, moved = (lesion,) * (found.verdict is Verdict.ABNORMAL), found.verdict is Verdict.UNDETERMINED
    return replace(analysis, assessment=replace(found, regions=regions, coverage=1.0, needs_repeat=moved))


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, peers=PEERS).running() as rig, patch.object(analyst, "analyse", with_volumes):
        yield rig


def series(brain, number, patient="A17", year=2026, **header):
    made = images(patient, brain, number)
    study = {"StudyInstanceUID": f"1.3.{year}", "StudyDate": f"{year}0302", "AccessionNumber": f"N{year}"}
    for image in made:
        image.update({"SeriesNumber": number} | study | header)
    return made


def arrive(rig, *pushes):
    for datasets in pushes:
        rig.send(datasets)
        rig.settle()


def told(rig, name="RIS"):
    return [(message.verdict, "FC"[message.is_correction]) for message in rig.got[name, "message"]]


def lines(report, heading):
    return [text for name, text in read_lines(report) if name == heading]


@pytest.mark.parametrize("brains", [(NORMAL, ABNORMAL), (ABNORMAL, NORMAL)])
def test_series_that_come_together_give_one_message_and_the_lesser_report_names_the_graver(rig, brains):
    rig.send([*series(brains[0], 1), *series(brains[1], 2)])
    for row in sorted(rig.rows("series"), key=lambda row: row["series_uid"]):
        [job] = rig.rows("work", subject=row["key"])
        rig._examiner.run(rigs.work.claim(rig.store, Queue.ANALYSES, row["key"], job["workflow"]))
        rig.run(Queue.DELIVERIES)
    rig.settle()
    assert told(rig) == told(rig, "PAGER") == [("abnormal", "F")]
    abnormal, normal = rig.got["PACS", "report"]
    graver = f"The study as a whole is Abnormal: see the report on series {brains.index(ABNORMAL) + 1}."
    assert (lines(normal, "Study verdict"), lines(abnormal, "Study verdict")) == ([graver], [])
    assert "rev" not in normal.SeriesDescription and len(rig.got["PACS", "key_image"]) == 2
    assert sorted(o.SeriesNumber for kind in ("report", "key_image") for o in rig.got["PACS", kind]) == [
        9001,
        9003,
        9011,
        9013,
    ]
    assert [row["verdict"] for row in rig.rows("series", leads=True)] == ["abnormal"]


def test_a_correction_follows_each_change_of_verdict_or_priority_and_nothing_else(rig):
    arrive(
        rig,
        *(series(brain, n) for n, brain in enumerate((NORMAL, NORMAL, ABNORMAL, NORMAL, URGENT, ABNORMAL))),
    )
    assert told(rig) == [("normal", "F"), ("abnormal", "C"), ("abnormal", "C")]
    assert told(rig, "PAGER") == [("abnormal", "F"), ("abnormal", "C")]
    assert len(rig.got["PACS", "report"]) == 6 and len(rig.got["ALARM", "report"]) == 3


def test_a_normal_repeat_settles_a_series_with_a_gap(rig):
    arrive(rig, [series(NORMAL, 1)[n] for n in (0, 1, 3)], series(NORMAL, 2))
    assert told(rig) == [("undetermined", "F"), ("normal", "C")] and not told(rig, "PAGER")


def test_a_series_that_the_node_cannot_deal_with_keeps_its_study_from_being_normal(rig):
    arrive(rig, series(NORMAL, 1))
    with patch.object(rig.analyst, "examine", side_effect=RuntimeError):
        arrive(rig, series(ABNORMAL, 2))
    assert told(rig) == [("normal", "F"), ("undetermined", "C")]
    assert "Normal:" not in write_hl7(rig.got["RIS", "message"][-1], "A", "B")
    operations.retry(rig.store, "operator")
    rig.settle()
    assert told(rig)[2:] == [("abnormal", "C")]


def test_whoever_got_an_abnormal_gets_the_revision_that_takes_it_back(rig):
    arrive(rig, series(ABNORMAL, 1), series(NORMAL, 1))
    assert list(map(read_verdict, rig.got["ALARM", "report"])) == ["abnormal", "normal"]
    assert told(rig, "PAGER") == [("abnormal", "F"), ("normal", "C")]


def test_the_wrong_patients_message_is_withdrawn_and_the_right_one_gets_its_own(rig):
    arrive(rig, series(ABNORMAL, 1, "WRONG"), series(ABNORMAL, 1, "RIGHT"))
    said = [(m.text("PatientID"), m.verdict, m.is_correction) for m in rig.got["PAGER", "message"]]
    assert said[0] == ("WRONG", "abnormal", False)
    assert set(said[1:]) == {("WRONG", None, True), ("RIGHT", "abnormal", False)} and len(said) == 3
    numbers = [one.SeriesNumber for (to, _), objects in rig.got.items() if to == "PACS" for one in objects]
    assert len(numbers) == len(set(numbers)) == 5


def test_a_corrected_name_is_a_correction_and_no_withdrawal(rig):
    arrive(rig, series(ABNORMAL, 1), series(ABNORMAL, 1, PatientName="Right^Name"))
    assert told(rig) == [("abnormal", "F"), ("abnormal", "C")]
    assert rig.got["RIS", "message"][1].names[0].family == "Right"


def test_a_report_that_points_to_a_withdrawn_series_is_revised(rig):
    arrive(rig, series(ABNORMAL, 1), series(NORMAL, 2), series(ABNORMAL, 1, "RIGHT"))
    first, second = (r for r in rig.got["PACS", "report"] if read_verdict(r) == "normal")
    assert lines(first, "Study verdict") and not lines(second, "Study verdict") and lines(second, "Revision")
    assert [m.verdict for m in rig.got["RIS", "message"] if m.text("PatientID") == "A17"] == [
        "abnormal",
        "normal",
    ]


def test_shadow_mode_withholds_messages_and_releasing_a_study_sends_its_last(rig):
    rig.store.settings.shadow = True
    arrive(rig, series(NORMAL, 1), series(ABNORMAL, 2))
    rig.store.settings.shadow = False
    rig.settle()
    assert not rig.got
    with rig.store.transaction() as connection:
        release_withheld(rig.store, connection, rig.rows("series", verdict="normal")[0]["key"], None)
    rig.settle()
    assert told(rig) == [("abnormal", "F")]


def test_a_ris_that_was_away_gets_only_the_last_word(rig):
    rig.failure = PeerError("no answer")
    arrive(rig, series(NORMAL, 1), series(ABNORMAL, 2))
    rig.failure = None
    rig.settle()
    assert told(rig) == [("abnormal", "F")]


@pytest.mark.parametrize("error", [ConnectionLost("no acknowledgement"), Rejected("AE", permanent=True)])
def test_a_repeat_is_the_same_message_and_a_refused_one_is_parked(rig, error):
    def fail():
        raise error

    rig.on_send = fail
    arrive(rig, series(ABNORMAL, 1))
    [row] = rig.rows("deliveries", destination="RIS")
    assert row["state"] == ("parked" if isinstance(error, Rejected) else "waiting")
    rig.on_send = None
    operations.retry(rig.store, "operator")
    rig.settle()
    texts = [write_hl7(message, "A", "B") for message in rig.got["RIS", "message"]]
    assert len(texts) > 3 and len(set(texts)) == 1


def test_a_study_without_an_accession_number_is_shown_to_the_operator_until_it_gets_one(rig):
    arrive(rig, series(ABNORMAL, 1, AccessionNumber=""))
    assert not told(rig) and told(rig, "PAGER") and len(studies.unmatched(rig.store)) == 1
    assert "no accession number" in overview(rig.store)["alerts"][0]["detail"]["error"]
    arrive(rig, series(ABNORMAL, 1))
    assert told(rig) == [("abnormal", "F")] and not studies.unmatched(rig.store)


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_study_is_compared_whichever_came_first_and_without_its_images(rig, order):
    first, second = [series(ABNORMAL, 1, year=2024), series(URGENT, 2, year=2026)][::order]
    arrive(rig, first)
    rig.tidy(days_later=30)
    assert not rig.rows("series", has_images=True)
    arrive(
        rig,
        second,
        series(NORMAL, 3, year=2020),
        series(NORMAL, 4, year=2025, PatientName="X", PatientBirthDate=""),
    )
    latest = {report.StudyDate[:4]: report for report in rig.got["PACS", "report"]}
    assert {year: lines(report, "Comparison") for year, report in latest.items()} == {
        "2020": [],
        "2024": ["Region 1 is new since the study of 2020-03-02: 20 mL now."],
        "2025": [],
        "2026": ["Region 1 is larger than in the study of 2024-03-02: 30 mL now, 20 mL then."],
    }
    assert len(rig.got["PACS", "key_image"]) == len(told(rig)) == 4
    assert len(rig.got["PACS", "report"]) == 5 + (order < 0)


def test_a_comparison_with_someone_elses_study_is_taken_back(rig):
    arrive(rig, series(ABNORMAL, 1, year=2024), series(NORMAL, 2), series(ABNORMAL, 1, "B18", year=2024))
    first, second = (report for report in rig.got["PACS", "report"] if report.StudyDate == "20260302")
    assert "Gone since" in lines(first, "Comparison")[0] and not lines(second, "Comparison")


PUSH = st.tuples(st.integers(1, 3), st.sampled_from("AB"), st.sampled_from([None, *Queue, "all", "mute"]))


@given(st.permutations([NORMAL, ABNORMAL, URGENT]), st.lists(PUSH, min_size=2, max_size=6))
@settings(
    max_examples=15,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
def test_the_last_message_is_the_studys_verdict_whatever_the_history(tmp_path_factory, brains, pushes):
    def mute():
        raise ConnectionLost("no acknowledgement")

    with Rig(tmp_path_factory.mktemp("rig"), peers=PEERS).running() as rig:
        for number, patient, then in pushes:
            rig.send(series(brains[number - 1], number, patient))
            rig.on_send = mute if then == "mute" else None
            if then:
                rig.run(*[then] * isinstance(then, Queue))
        rig.on_send = None
        rig.settle()
        for patient in "AB":
            uids = [row["series_uid"] for row in rig.rows("series", patient_id=patient, state="done")]
            gravest = max((brains[int(uid[-1]) - 1] for uid in uids), default=0)
            expected = [(None, None), ("normal", None), ("abnormal", None), ("abnormal", "urgent")][gravest]
            for name in ("RIS", "PAGER"):
                said = [
                    (m.verdict, m.priority)
                    for m in rig.got[name, "message"]
                    if m.text("PatientID") == patient
                ]
                assert said[-1] == expected if said else gravest <= (name == "PAGER")
            assert len(rig.rows("series", patient_id=patient, leads=True)) == any(
                p[1] == patient for p in pushes
            )
        assert not rig.rows("work") and not rig.rows("deliveries", state="waiting")
