import csv
import hashlib
import itertools
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import nibabel
import numpy as np
import psutil
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import dcmread

import dicom_cad
from dicom_cad import api
from dicom_cad.cohort import jobs
from dicom_cad.imaging.formats.overlay import overlay
from dicom_cad.imaging.sources import read_mask, read_scans
from dicom_cad.learning.manifest import read_manifests
from dicom_cad.reports.masks import label_map
from dicom_cad.simulator.study import write_datasets
from dicom_cad.triage.assess import Analysis
from dicom_cad.triage.assessment import Outline, Region
from tests.cli.test_predict import lines, run
from tests.imaging.samples import edit_all, ramp, scan_of, series
from tests.imaging.test_volume_files import MIRRORED, RAS, itk_image, nifti, written
from tests.reports.cases import every_kind, make_case
from tests.triage.heads import healthy, with_glioma


def save(head, path, axes="LPS", pixels=None):
    volume = head.volume
    image = itk_image(volume.pixels if pixels is None else pixels, (*volume.pixel_spacing, volume.heights[1]))
    path.parent.mkdir(parents=True, exist_ok=True)
    return written(sitk.DICOMOrient(image, axes), path)


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def own_pixels_as_overlay(source, folder):
    (scan,) = read_scans(source)
    overlay(scan.volume.pixels, scan.volume, scan.layout).to_filename(folder / "overlay.nii")
    return folder / "overlay.nii"


def assert_same_in_simpleitk(one, other):
    one, other = sitk.ReadImage(one), sitk.ReadImage(other)
    assert one.IsSameImageGeometryAs(other, 1e-4, 1e-4)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(one), sitk.GetArrayFromImage(other))


@pytest.mark.parametrize("name", ["v.nii", "v.nrrd"])
def test_an_overlay_lies_on_its_source_in_all_48_axis_orders(tmp_path, name):
    image = itk_image()
    image.SetDirection(sitk.VersorTransform((1, 0.5, 0.2), 0.2).GetMatrix())
    for axes in itertools.permutations(("LR", "PA", "SI")):
        for code in map("".join, itertools.product(*axes)):
            source = written(sitk.DICOMOrient(image, code), tmp_path / name)
            assert_same_in_simpleitk(source, own_pixels_as_overlay(source, tmp_path))


@pytest.mark.parametrize("forms", [(RAS, MIRRORED), (None, RAS), (RAS, None), (None, None)])
def test_each_reader_places_an_overlay_as_it_does_the_source(tmp_path, forms):
    source = nifti(tmp_path, *forms)
    made = own_pixels_as_overlay(source, tmp_path)
    assert_same_in_simpleitk(source, made)
    np.testing.assert_allclose(nibabel.load(made).affine, nibabel.load(source).affine)


def test_an_overlay_of_dicom_keeps_slices_in_place_across_a_gap(tmp_path):
    datasets = series(ramp(slices=9))
    for kept in (datasets, datasets[:3] + datasets[4:]):
        volume = scan_of(kept).volume
        mask = (volume.pixels % 3 == 0).view(np.uint8)
        overlay(mask, volume, None).to_filename(tmp_path / "mask.nii")
        assert nibabel.load(tmp_path / "mask.nii").shape == (40, 32, 9)
        np.testing.assert_array_equal(read_mask(tmp_path / "mask.nii", volume), mask)
    assert not nibabel.load(tmp_path / "mask.nii").get_fdata()[..., 3].any()


def test_a_mask_holds_the_pixels_inside_each_outline():
    box = Region(None, 1, 1, 0, (Outline(0, ((1, 2), (5, 2), (5, 4), (1, 4))),))
    larger = replace(box, outlines=(Outline(0, ((0, 0), (8, 0), (8, 3), (0, 3))),))
    speck = replace(box, outlines=(Outline(1, ((3.1, 1.1), (3.3, 1.1), (3.2, 1.3))),))
    expected = np.zeros((2, 6, 8))
    expected[0, :3], expected[0, 2:4, 1:5], expected[1, 1, 3] = 2, 1, 3
    np.testing.assert_array_equal(label_map([box, larger, speck], expected.shape), expected)


def test_masks_lie_on_the_lesion_and_name_their_source(tmp_path):
    head = with_glioma()
    source = save(head, tmp_path / "in" / "Zoë.nii", "SRA")
    truth = save(head, tmp_path / "truth.nii", "SRA", head.lesion_mask.astype(np.uint8))
    (line,) = lines(source, "--masks", tmp_path / "m", "--csv", tmp_path / "t.csv", "--out", tmp_path / "o")
    (row,), (result,) = table(tmp_path / "t.csv"), dicom_cad.predict(source)
    mask, heat, lesion = (nibabel.load(p).get_fdata() for p in (row["mask"], row["probability_map"], truth))
    assert 2 * (lesion * (mask > 0)).sum() / (lesion.sum() + (mask > 0).sum()) > 0.5
    assert heat[lesion > 0].mean() > 0.5 > 10 * heat[lesion == 0].mean()
    np.testing.assert_allclose(heat, result.probability_image.get_fdata(), atol=1e-3)
    np.testing.assert_allclose(sitk.GetArrayFromImage(sitk.ReadImage(row["probability_map"])).T, heat)
    np.testing.assert_array_equal(read_mask(row["mask"], result.scan.volume), result.mask > 0)

    sha256 = hashlib.sha256(source.read_bytes()).hexdigest()
    assert len(line["written"]) == 5 and all("Zoë_" in path for path in line["written"])
    beside = json.loads(next(tmp_path.glob("m/*.json")).read_text())
    assert (beside["file"], beside["file_sha256"]) == (str(source), sha256)
    for path in tmp_path.glob("o/*.dcm"):
        assert dcmread(path).StudyDescription == "Zoë.nii" and sha256 in dcmread(path).PatientComments


def test_a_picture_s_mask_has_its_grid(tmp_path):
    head = with_glioma()
    index = head.lesion_mask.sum(axis=(1, 2)).argmax()
    Image.fromarray(head.volume.pixels[index, :, 8:].astype(np.uint16)).save(tmp_path / "slice.png")
    (result,) = dicom_cad.predict(tmp_path / "slice.png")
    mask = sitk.ReadImage(result.write_masks(tmp_path)[0])[..., 0]
    assert mask.IsSameImageGeometryAs(sitk.ReadImage(tmp_path / "slice.png"))
    assert sitk.GetArrayFromImage(mask)[head.lesion_mask[index, :, 8:]].mean() > 0.4


def test_the_table_has_every_measure_and_a_row_for_a_failure(monkeypatch, tmp_path):
    case = make_case()
    monkeypatch.setattr(api, "analyse", lambda *_: Analysis(every_kind(case)))
    write_datasets(case.datasets, tmp_path / "in")
    assert run(tmp_path / "in", "=absent", "--csv", tmp_path / "new" / "t.csv").exit_code == 1
    row, failure = table(tmp_path / "new" / "t.csv")
    assert (row["priority"], row["midline_shift_mm"], row["kind"]) == ("urgent", "6.54", "mass")
    assert all(row[name] for name in ("mass_ml", "white_matter_ml", "lesion_count", "thickness_mm", "model"))
    assert (failure["source"], failure["verdict"], failure["regions"]) == ("'=absent", "undetermined", "")


def test_a_repeat_assesses_only_what_has_changed(monkeypatch, tmp_path):
    names, analyse = [], api.analyse
    monkeypatch.setattr(api, "analyse", lambda scan, model: names.append(scan.name) or analyse(scan, model))
    for name in "abc":
        save(healthy(), tmp_path / name / "t2.nii")
    arguments = tmp_path, "--csv", tmp_path / "t.csv", "--masks", tmp_path / "masks"
    first = lines(*arguments)
    assert lines(*arguments) == first and len(names) == len(table(tmp_path / "t.csv")) == 3
    save(with_glioma(), tmp_path / "a" / "t2.nii")
    next(tmp_path.glob("masks/c_t2_*_mask.nii.gz")).unlink()
    assert [line["verdict"] for line in lines(*arguments)] == ["abnormal", "normal", "normal"]
    assert names[3:] == ["a/t2.nii", "c/t2.nii"]


def test_a_cohort_outlives_a_bad_file_a_crash_and_a_kill(tmp_path):
    for number in range(12):
        save(healthy(), tmp_path / "in" / f"{number:02}.nii", pixels=healthy().volume.pixels[8:14])
    (tmp_path / "in" / "01.nii").write_text("damaged")
    arguments = tmp_path / "in", "--csv", tmp_path / "t.csv", "--masks", tmp_path / "masks", "--json"
    command = [sys.executable, "-m", "dicom_cad", "predict", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        workers = psutil.Process(process.pid).children()
        assert len(workers) == min(os.process_cpu_count(), 3)
        workers[0].send_signal(signal.SIGSEGV)
        assert any(b".nii: the child process crashed" in line for line in process.stderr)
        process.kill()
    (first,) = tmp_path.glob("masks/00_*_probability.nii.gz")
    before = first.stat().st_mtime_ns
    done = subprocess.run(command, capture_output=True, check=True)
    rows = table(tmp_path / "t.csv")
    assert [row["name"] for row in rows] == [f"{number:02}.nii" for number in range(12)]
    assert [bool(row["probability"]) for row in rows] == [True, False] + [True] * 10
    assert first.stat().st_mtime_ns == before and b"Assessing: 12 of 12" in done.stderr


def test_dicom_is_split_by_series_without_losing_a_doubt(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "_FILES_OF_A_STUDY", 0)
    for number, folder in enumerate("aabb", 1):
        datasets = edit_all(series(), SeriesInstanceUID=f"1.2.{number}", SeriesNumber=number)
        write_datasets(datasets[:3], tmp_path / folder)
        write_datasets(datasets[3:], tmp_path / "rest")
    (tmp_path / "b" / "cut.dcm").write_bytes(b"cut")
    planned = jobs.plan([str(tmp_path)])
    assert sorted(len(job.files) for job in planned) == [6, 6, 13]
    apart = {(scan.name, scan.doubts) for job in planned for scan in job.scans()}
    assert apart == {(scan.name, scan.doubts) for scan in read_scans(tmp_path)}


@pytest.fixture
def bids(tmp_path):
    root = tmp_path / "ds"
    for name in (
        "sub-01/anat/sub-01_T2w.nii",
        "sub-02/ses-a/anat/sub-02_ses-a_run-1_T2w.nii",
        "sub-02/ses-b/anat/sub-02_ses-b_T2w.nii",
        "sub-03/anat/sub-03_T2w.nii",
    ):
        save(healthy(), root / name)
    for name in (
        "sub-01/anat/sub-01_T1w.nii",
        "sub-01/anat/sub-01_part-phase_T2w.nii",
        "derivatives/x/sub-01/anat/sub-01_T2w.nii",
        "sourcedata/1.dcm",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    rows = (
        "participant_id\tGroup\tage",
        "sub-01\tcontrol\t9",
        "sub-02\tPatient\t4.0E+01",
        "sub-03\tn/a\tn/a",
        "",
    )
    (root / "participants.tsv").write_text("\r\n".join(rows))
    (root / "sub-02/sub-02_sessions.tsv").write_text("session_id\tage\nses-a\tn/a\nses-b\t42\n")
    return root


def test_of_a_bids_folder_only_the_t2w_images_are_assessed(bids):
    found = lines(bids)
    assert [line["participant_id"] for line in found] == ["sub-01", "sub-02", "sub-02", "sub-03"]
    assert "under 18" in found[0]["reason"] and found[3]["verdict"] == "normal"
    assert [scan.age_years for scan in read_scans(bids.parent)] == [9, 40, 42, None]
    (bids / "sub-03/anat/sub-03_run-2_T2w.nii.gz").symlink_to("not fetched")
    assert [bool(scan.unusable) for scan in read_scans(bids / "sub-03")] == [False, True]


def test_participants_label_a_bids_folder(bids, caplog):
    entries = read_manifests([bids])
    assert [(e.patient, e.abnormal, e.age_years) for e in entries] == [
        ("ds/sub-01", False, 9),
        ("ds/sub-02", True, 40),
        ("ds/sub-02", True, 42),
    ]
    assert "sub-03" in caplog.text and read_manifests([bids / "participants.tsv"]) == entries
    (bids / "participants.tsv").write_text("participant_id\tsex\nsub-01\tF\n")
    with pytest.raises(dicom_cad.DicomCadError, match="must give each participant's label"):
        read_manifests([bids])


def test_volumes_that_are_passed_over_for_the_dicom_beside_them_are_named(tmp_path, caplog):
    write_datasets(series(), tmp_path / "a")
    for name in ("preview.png", "._b.nii.gz", "a_0123abcd_mask.nii.gz"):
        (tmp_path / name).touch()
    assert len(jobs.plan([str(tmp_path)])) == 1 and caplog.text == ""
    for name in ("b.nii.gz", "c.zip"):
        (tmp_path / name).touch()
    for read in (jobs.plan, api.predict):
        caplog.clear()
        assert len(read([str(tmp_path)])) == 1
        assert "Left out" in caplog.text and "b.nii.gz, c.zip" in caplog.text


def test_a_series_that_is_skipped_throughout_is_not_read_again(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "_FILES_OF_A_STUDY", 0)
    t1, mixed = (edit_all(series(uid_seed=seed), SeriesNumber=number) for number, seed in enumerate("ab", 1))
    edit_all(t1 + mixed[:1], RepetitionTime=500)
    write_datasets(t1 + mixed, tmp_path)
    planned = jobs.plan([str(tmp_path)])
    assert sorted((len(job.files), job.is_quick) for job in planned) == [(1, True), (6, False)]
    apart = [(scan.name, scan.skipped, scan.doubts) for job in planned for scan in job.scans()]
    assert apart == [(scan.name, scan.skipped, scan.doubts) for scan in read_scans(tmp_path)]
