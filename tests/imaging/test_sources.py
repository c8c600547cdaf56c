import itertools
import struct

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.fileset import FileSet

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging.sources import pool_dicom_files, read_mask, read_scans
from dicom_cad.simulator.study import StudyOptions, make_study, write_datasets
from tests.imaging.samples import ramp, scan_of, series

GREY = (np.arange(48 * 64).reshape(48, 64) % 251).astype(np.uint8)


def itk_image(pixels=None, spacing=(0.7, 0.9, 5.5)):
    image = sitk.GetImageFromArray(ramp().pixels if pixels is None else pixels)
    image.SetSpacing(spacing)
    image.SetOrigin((-20, -30, -10))
    return image


def written(image, path):
    sitk.WriteImage(image, path)
    return path


def volume_of(path):
    (scan,) = read_scans(path)
    return scan.volume


def test_nifti_in_all_48_axis_orders(tmp_path):
    for axes in itertools.permutations(("LR", "PA", "SI")):
        for code in map("".join, itertools.product(*axes)):
            volume = volume_of(written(sitk.DICOMOrient(itk_image(), code), tmp_path / "v.nii"))
            np.testing.assert_array_equal(volume.pixels, ramp().pixels)
            np.testing.assert_allclose(volume.positions, ramp().positions, atol=1e-3)
            np.testing.assert_allclose(volume.orientation, np.eye(2, 3), atol=1e-6)
            np.testing.assert_allclose(volume.pixel_spacing, (0.9, 0.7), rtol=1e-6)


def test_nifti_under_any_name_and_with_a_fourth_axis_of_one(tmp_path):
    pixels = ramp().pixels
    pixels[0, 0, :2] = np.nan, np.inf
    path = written(sitk.JoinSeries(itk_image(pixels)), tmp_path / "v.nii.gz").rename(
        tmp_path / "Kopf ä.NII.GZ"
    )
    np.testing.assert_array_equal(volume_of(path).pixels, np.nan_to_num(pixels, posinf=0))


def test_nifti_is_not_confused_with_its_uncompressed_namesake(tmp_path):
    written(itk_image(ramp().pixels + 5), tmp_path / "v.nii")
    np.testing.assert_array_equal(
        volume_of(written(itk_image(), tmp_path / "v.nii.gz")).pixels, ramp().pixels
    )


def test_thick_sagittal_nifti_is_skipped(tmp_path):
    path = written(itk_image(spacing=(5, 1, 1)), tmp_path / "v.nii")
    assert "sagittal" in next(read_scans(path)).skipped
    assert next(read_scans(path, any_plane=True)).volume


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("v.nii", lambda b: b[:-100], "cut short"),
        ("v.nii.gz", lambda b: b[:-100], "cut short"),
        ("v.nii.gz", lambda b: b[:-500] + bytes(8) + b[-492:], "damaged"),
        ("v.nii", lambda b: b"text", "not NIfTI"),
        ("v.nii", lambda b: b[:252] + bytes(4) + b[256:], "left and right are unknown"),
        ("v.nii", lambda b: b[:42] + struct.pack("<3h", 4000, 4000, 2000) + b[48:], "over the limit"),
        ("v.nii", lambda b: b[:40] + struct.pack("<5h", 4, 40, 32, 3, 2) + b[50:], "4 dimensions"),
    ],
)
def test_bad_nifti(tmp_path, name, change, cause):
    path = written(itk_image(), tmp_path / name)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DicomCadError, match=cause):
        volume_of(path)


def test_a_mask_on_another_grid_lands_on_the_same_voxels(tmp_path):
    mask = np.zeros((6, 32, 40), np.uint8)
    mask[2:4, 5:9, 30:] = 4
    path = written(
        sitk.DICOMOrient(sitk.Expand(itk_image(mask), [3, 1, 3], sitk.sitkNearestNeighbor), "SAR"),
        tmp_path / "m.nii",
    )
    for volume in (volume_of(written(itk_image(), tmp_path / "v.nii")), scan_of(series()).volume):
        np.testing.assert_array_equal(read_mask(path, volume), mask > 0)
    far = itk_image(mask)
    far.SetOrigin((500, 0, 0))
    with pytest.raises(DicomCadError, match="outside"):
        read_mask(written(far, path), volume)


@pytest.mark.parametrize(
    ("mode", "suffix"), [*itertools.product(("L", "RGB", "RGBA", "LA", "P"), ("png", "TIF")), ("L", "bmp")]
)
def test_pictures_in_any_mode(tmp_path, mode, suffix):
    Image.fromarray(GREY).convert(mode).save(tmp_path / f"p.{suffix}")
    volume = volume_of(tmp_path / f"p.{suffix}")
    assert volume.is_picture
    np.testing.assert_array_equal(volume.pixels[0], GREY)


def test_16_bits_transparency_and_rotation(tmp_path):
    path = tmp_path / "p.png"
    Image.fromarray(GREY * np.uint16(200)).save(path)
    np.testing.assert_array_equal(volume_of(path).pixels[0], GREY * 200.0)
    Image.fromarray(np.dstack([GREY, (GREY < 100) * np.uint8(255)])).save(path)
    np.testing.assert_array_equal(volume_of(path).pixels[0], GREY * (GREY < 100))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)
    np.testing.assert_array_equal(volume_of(path).pixels[0], GREY)


def test_picture_masks(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "p.png")
    volume, mask = volume_of(tmp_path / "p.png"), np.zeros_like(GREY)
    mask[10:21, 13:30] = 1
    for name, levels in (("m.png", mask), ("m.jpg", mask * 255)):
        Image.fromarray(levels).save(tmp_path / name)
        np.testing.assert_array_equal(read_mask(tmp_path / name, volume)[0], mask > 0)
    with pytest.raises(DicomCadError, match="1×48×64"):
        read_mask(tmp_path / "m.png", ramp())


def test_bad_pictures(tmp_path):
    Image.new("1", (5000, 10)).save(tmp_path / "wide.png")
    Image.fromarray(GREY).save(tmp_path / "stack.tif", save_all=True, append_images=[Image.fromarray(GREY)])
    Image.fromarray(GREY).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-300])
    (tmp_path / "notes.txt").write_text("notes", encoding="utf-8")
    causes = {
        "wide.png": "limit",
        "stack.tif": "several",
        "cut.jpg": "damaged",
        "notes.txt": "not DICOM",
        "x": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(DicomCadError, match=cause):
            volume_of(tmp_path / name)
    assert [scan.name for scan in read_scans(tmp_path) if scan.unusable] == [
        "cut.jpg",
        "stack.tif",
        "wide.png",
    ]


def test_an_exported_disc(tmp_path):
    disc = FileSet()
    for dataset in make_study(ramp(), StudyOptions()).datasets:
        disc.add(dataset)
    disc.write(tmp_path)
    Image.fromarray(GREY).save(tmp_path / "logo.png")
    (tmp_path / "._IM000000.dcm").write_bytes(b"resource fork")
    (tmp_path / "README").write_text("Open with a viewer.", encoding="utf-8")
    scans = list(read_scans(tmp_path))
    assert [bool(scan.skipped) for scan in scans] == [True, True, False, True, True]
    assert (scans[2].name, scans[2].doubts) == ("series 3 (AX T2 TSE)", ())
    with pytest.raises(DicomCadError, match="DICOMDIR"):
        volume_of(tmp_path / "DICOMDIR")


def test_an_empty_folder_and_a_wrong_type(tmp_path):
    with pytest.raises(DicomCadError, match="holds no DICOM"):
        volume_of(tmp_path)
    with pytest.raises(DicomCadError, match="Expected a path"):
        volume_of(GREY)


def test_loose_files_of_a_series_are_pooled(tmp_path):
    files = list(map(str, write_datasets(series(), tmp_path)))
    assert pool_dicom_files(["a.png", *files, "b.png"]) == [
        ("a.png", "a.png"),
        (files[0], files),
        ("b.png", "b.png"),
    ]
    assert pool_dicom_files(files[:1]) == [(files[0], files[0])]


def test_real_series_have_their_geometry(shared_data):
    (scan,) = read_scans(shared_data / "dicom/t2-siemens-iowa")
    np.testing.assert_allclose(np.diff(scan.volume.heights), 7.0, atol=0.01)
    assert [image.instance_number for image in scan.volume.images] == list(range(21, 0, -1))
    (j2k,), (jpeg_ls,) = (
        read_scans(shared_data / f"dicom/neg-wg04-stir-philips-{name}", any_plane=True)
        for name in ("j2k", "jpegls")
    )
    np.testing.assert_array_equal(j2k.volume.pixels, jpeg_ls.volume.pixels)


@pytest.mark.parametrize("name", ["t2-siemens-iowa", "phantom-t2-ge-artist", "phantom-t2-siemens-aera"])
def test_real_series_agree_with_itk(shared_data, name):
    folder = shared_data / "dicom" / name
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    volume = volume_of(folder)
    np.testing.assert_array_equal(volume.pixels, sitk.GetArrayViewFromImage(image))
    np.testing.assert_allclose(volume.positions[0], image.GetOrigin(), atol=1e-3)
