import subprocess
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.sources import read_scans
from dicom_cad.simulator.encoding import TRANSFER_SYNTAXES
from dicom_cad.simulator.head import make_head
from dicom_cad.simulator.study import StudyOptions, make_series, make_study, write_datasets
from tests.imaging.samples import ramp, scan_of
from tests.needs import program


@pytest.fixture(scope="module")
def head():
    return make_head(slices=4, matrix=(64, 48), tilt=20)


@pytest.mark.parametrize("enhanced", [False, True])
def test_a_study_is_valid_and_only_its_t2_is_selected(tmp_path, head, enhanced):
    paths = make_study(head, StudyOptions(enhanced=enhanced)).write(tmp_path)
    scans = list(read_scans(tmp_path))
    assert [bool(scan.skipped) for scan in scans] == [True, True, False, True, True]
    np.testing.assert_array_equal(scans[2].volume.pixels, head.volume.pixels)
    np.testing.assert_allclose(scans[2].volume.positions, head.volume.positions, atol=1e-4)
    for path in {path.name[:2]: path for path in paths}.values():
        checked = subprocess.run([program("dciodvfy"), path], capture_output=True)
        assert b"MRImage" in checked.stderr
        assert b"Error" not in checked.stderr


@pytest.mark.parametrize("name", ["big-endian", "deflated", "rle", "jpeg-lossless", "jpeg-ls"])
def test_dcmtk_decodes_the_same_pixels(tmp_path, head, name):
    (path,) = write_datasets(make_series(head, StudyOptions(enhanced=True, transfer_syntax=name)), tmp_path)
    assert dcmread(path).file_meta.TransferSyntaxUID == TRANSFER_SYNTAXES[name]
    tool = {"rle": "dcmdrle", "jpeg-lossless": "dcmdjpeg", "jpeg-ls": "dcmdjpls"}.get(name, "dcmconv")
    subprocess.run([program(tool), "+te", path, tmp_path / "plain"], check=True)
    np.testing.assert_array_equal(dcmread(tmp_path / "plain").pixel_array, head.volume.pixels)


@pytest.mark.parametrize(
    ("name", "character_set"),
    [
        ("Müller^Jörg", "ISO_IR 100"),
        ("王^小东", "GB18030"),
        ("Yamada^Tarou=山田^太郎", "\\ISO 2022 IR 87"),
        ("Иванов", None),
    ],
)
def test_names_in_any_character_set(tmp_path, name, character_set):
    datasets = make_series(ramp(2), StudyOptions(patient_name=name, character_set=character_set))
    assert [dcmread(path).PatientName for path in write_datasets(datasets, tmp_path)] == [name, name]


@pytest.mark.parametrize(
    "options",
    [
        {"transfer_syntax": "zip"},
        {"character_set": "latin"},
        {"patient_name": "王", "character_set": "ISO_IR 100"},
        {"patient_id": "a\\b"},
    ],
)
def test_wrong_options(options):
    with pytest.raises(DicomCadError):
        StudyOptions(**options)


def test_uids_follow_the_seed():
    def uids(seed):
        return {d.SOPInstanceUID for d in make_study(ramp(), StudyOptions(uid_seed=seed)).datasets}

    assert uids("a") == uids("a")
    assert not (uids("a") & uids("b") or uids(None) & uids(None))


def test_images_are_edited_one_by_one():
    first, second = make_series(ramp(2))
    first.PatientID, first.PixelSpacing[0] = "other", 9
    assert (second.PatientID, second.PixelSpacing[0]) == ("SIM-0001", 0.9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1e3, 0), (1, -500)])
def test_any_intensity_range_is_kept_in_proportion(scale, offset):
    pixels = scan_of(make_series(replace(ramp(), pixels=ramp().pixels * scale + offset))).volume.pixels
    assert np.corrcoef(pixels.ravel(), ramp().pixels.ravel())[0, 1] > 0.99999
