import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.sources import read_scans
from dicom_cad.simulator.head import make_head
from dicom_cad.triage.assess import analyse, assess, heat_on_head
from dicom_cad.triage.assessment import Side, Verdict
from dicom_cad.triage.models import Evidence, load_model
from tests.triage.heads import healthy, with_glioma
from tests.validation import perturb
from tests.validation.volumes import compare_with_mask, region_mask

MODEL = load_model()


def judged(volume, **more):
    return assess(Scan(volume, **more), MODEL)


def zeroed(volume, where):
    pixels = volume.pixels.copy()
    pixels[where] = 0
    return replace(volume, pixels=pixels)


def scrambled(volume, index, brightest=150):
    pixels = volume.pixels.copy()
    pixels[index] = np.random.default_rng(0).uniform(0, brightest, pixels.shape[1:])
    return replace(volume, pixels=pixels)


def test_a_second_core_changes_nothing():
    one, two = (analyse(Scan(with_glioma().volume), MODEL, two_cores=both) for both in (False, True))
    assert one.assessment.regions and one.assessment.to_json() == two.assessment.to_json()
    assert (one.assessment.heat.values == two.assessment.heat.values).all()


def test_a_healthy_head_is_normal_and_whole():
    found = judged(healthy().volume)
    assert (found.verdict, found.whole_brain, found.regions) == (Verdict.NORMAL, True, ())
    assert (found.coverage, found.priority) == (pytest.approx(1, abs=0.02), None)


def test_a_lesion_is_outlined_and_measured():
    head = with_glioma()
    analysis = analyse(Scan(head.volume), MODEL)
    found, region = analysis.assessment, analysis.assessment.regions[0]
    assert (found.verdict, region.side, found.whole_brain) == (Verdict.ABNORMAL, Side.LEFT, True)
    assert region.probability == pytest.approx(found.probability, abs=0.01)
    assert region.key_slice in region.slices
    dice, size = compare_with_mask(region, head.lesion_mask, head.volume)
    assert dice > 0.75
    assert 0.8 < size < 1.35
    assert found.heat.on_source(region.key_slice, (256, 256))[head.lesion_mask[region.key_slice]].mean() > 0.7
    assert np.abs(heat_on_head(found.heat, analysis.head) - MODEL.lesion_map(analysis.head)).mean() < 0.002


def test_outlines_follow_the_source_however_it_is_stored():
    head = with_glioma()
    volume, usual = head.volume, judged(head.volume).regions[0]
    turned = replace(
        volume, pixels=np.rot90(volume.pixels, axes=(1, 2)), orientation=np.array([[0.0, 1, 0], [-1, 0, 0]])
    )
    region = judged(turned).regions[0]
    expected, found = (
        np.rot90(region_mask(usual, volume.pixels.shape), axes=(1, 2)),
        region_mask(region, volume.pixels.shape),
    )
    assert region.side is Side.LEFT
    assert (found & expected).sum() / (found | expected).sum() > 0.9


@pytest.mark.parametrize("change", perturb.HARMLESS)
def test_the_scanner_changes_neither_verdict_nor_side(change):
    assert judged(perturb.HARMLESS[change](healthy().volume)).verdict is not Verdict.ABNORMAL
    found = judged(perturb.HARMLESS[change](with_glioma().volume))
    assert found.regions[0].side is (Side.RIGHT if change == "mirrored" else Side.LEFT)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda volume: perturb.part(volume, slice(15)), "the top of the brain"),
        (lambda volume: perturb.part(volume, slice(23)), "the top of the brain"),
        (lambda volume: perturb.part(volume, slice(7, None)), "the bottom of the brain"),
        (lambda volume: perturb.part(volume, slice(14, 17)), "too few slices"),
        (lambda volume: zeroed(volume, slice(19, None)), "the top of the brain"),
        (lambda volume: zeroed(volume, 15), "within the brain is blank"),
        (lambda volume: zeroed(volume, np.s_[15, 2:]), "blank or damaged"),
        (lambda volume: scrambled(volume, 22), "blank or damaged"),
        (lambda volume: scrambled(volume, 15, brightest=65535), "damaged slice"),
        (lambda volume: zeroed(volume, slice(25, None)), "the top of the brain"),
        (lambda _: zeroed(make_head(1, slices=10, matrix=(96, 96)).volume, 2), "blank or damaged"),
        (lambda _: zeroed(make_head(1, slices=10, matrix=(96, 96)).volume, 8), "blank or damaged"),
        (lambda volume: zeroed(volume, np.s_[:, :85]), "of the brain"),
        (lambda volume: zeroed(volume, np.s_[:, :, :90]), "of the brain"),
        (lambda volume: zeroed(volume, ...), "blank"),
        (lambda volume: perturb.noisy(volume, 1.0), "nois"),
        (
            lambda volume: replace(
                volume, pixels=np.random.default_rng(0).random((30, 256, 256), np.float32)
            ),
            "nois",
        ),
        (perturb.moving, "motion"),
        (lambda _: make_head(contrast="t1", slices=12).volume, "FLAIR or T1"),
        (lambda _: make_head(contrast="flair", slices=12).volume, "FLAIR or T1"),
    ],
)
def test_a_head_that_cannot_be_judged_is_undetermined(spoil, reason):
    found = judged(spoil(healthy().volume))
    assert (found.verdict, found.whole_brain) == (Verdict.UNDETERMINED, False)
    assert reason in found.reason


def test_blank_slices_beyond_the_brain_are_fine():
    assert judged(zeroed(healthy().volume, [0, -1])).verdict is Verdict.NORMAL


def test_half_a_head_or_a_doubt_may_be_abnormal_but_not_normal():
    assert judged(perturb.part(with_glioma().volume, slice(14, None))).verdict is Verdict.ABNORMAL
    for head, verdict in ((healthy(), Verdict.UNDETERMINED), (with_glioma(), Verdict.ABNORMAL)):
        found = judged(head.volume, doubts=("The patient is under 18.",))
        assert found.verdict is verdict
        assert found.reason.endswith("The patient is under 18.")


def test_a_picture_is_judged_alone_and_says_so():
    for head, verdict in ((healthy(), Verdict.NORMAL), (with_glioma(), Verdict.ABNORMAL)):
        found = judged(replace(perturb.part(head.volume, slice(18, 19)), is_picture=True))
        assert (found.verdict, found.whole_brain) == (verdict, False)
        assert "single slice" in found.reason


def test_a_phantom_is_skipped():
    disc = np.hypot(*(np.indices((256, 256)) - 127.5)) < 90
    pixels = 500 * disc + np.random.default_rng(0).normal(0, 4, (30, 256, 256))
    found = judged(replace(healthy().volume, pixels=pixels.astype(np.float32)))
    assert (found.verdict, found.probability) == (Verdict.SKIPPED, None)


def test_what_reading_refused_keeps_its_reason():
    assert [
        (a.verdict, a.reason) for a in (judged(None, skipped="CT."), judged(None, unusable="Damaged."))
    ] == [
        (Verdict.SKIPPED, "CT."),
        (Verdict.UNDETERMINED, "Damaged."),
    ]


@pytest.mark.parametrize("examine", [lambda *_: {}["Doe^Jane"], lambda *_: Evidence(np.nan)])
def test_a_failing_model_gives_undetermined_and_quotes_nothing(examine, monkeypatch, caplog):
    monkeypatch.setattr(type(MODEL), "examine", examine)
    found = judged(healthy().volume)
    assert (found.verdict, found.probability) == (Verdict.UNDETERMINED, None)
    assert "internal error" in found.reason
    assert "KeyError: " not in found.reason + caplog.text


def test_assessing_imports_no_training_library():
    code = "import sys, dicom_cad.triage.assess, dicom_cad.triage.models as m"
    code += "; m.load_model(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"sklearn", "highdicom"} & set(modules)


def real(path):
    return next(read_scans(path, any_plane=True)).volume


def test_the_real_frontal_tumour(shared_data):
    found = judged(real(shared_data / "dicom/t2-enhanced-nema"))
    assert [(region.side, 18 in region.slices) for region in found.regions] == [(Side.RIGHT, True)]


@pytest.mark.parametrize(
    ("path", "verdict"),
    [
        ("volumes/ixi/IXI002.nii.gz", Verdict.NORMAL),
        ("volumes/m4raw/m4raw-01.nii.gz", Verdict.UNDETERMINED),
        ("dicom/neg-nema-flair", Verdict.UNDETERMINED),
        ("dicom/neg-nema-t1", Verdict.UNDETERMINED),
        ("dicom/neg-t2-prostate-siemens", Verdict.SKIPPED),
        ("dicom/neg-t2-lspine-hitachi", Verdict.SKIPPED),
        ("dicom/phantom-t2-ge-artist", Verdict.SKIPPED),
        ("dicom/phantom-pdt2-esaote", Verdict.SKIPPED),
    ],
)
def test_real_pixels_whatever_their_header(shared_data, path, verdict):
    assert judged(real(shared_data / path)).verdict is verdict
