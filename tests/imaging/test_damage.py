"""Damaged, odd and oversized DICOM: a reason each time, never an exception, and never the patient."""

import io
import logging
import random
import struct
import subprocess
import sys
import tracemalloc
import warnings
import zlib
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from dicom_cad.errors import DicomCadError
from dicom_cad.imaging import limits
from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.dicom.dicom_file import read_header
from dicom_cad.imaging.series.assembly import assemble, read_object
from dicom_cad.imaging.sources import read_scans
from dicom_cad.simulator.study import write_datasets
from tests.imaging.samples import NAME, PATIENT_ID, edit, edit_all, encoded, ramp, series, skip_reason, texts

PIXEL_DATA = b"\xe0\x7f\x10\x00"
ITEM = b"\xfe\xff\x00\xe0"


def read_folder(datasets, folder):
    write_datasets(datasets, folder)
    (scan,) = read_scans(folder)
    return scan


def with_stream(dataset, change):
    (stream,) = generate_frames(dataset.PixelData, number_of_frames=1)
    dataset.PixelData = encapsulate([change(stream)])


def before_pixels(inserted):
    head, tag, tail = encoded(series(ramp(1))[0]).partition(PIXEL_DATA)
    return io.BytesIO(head + inserted + tag + tail)


def sequence(content, tag=b"\x40\x00\x30\xa7"):
    return tag + b"SQ\0\0" + struct.pack("<L", len(content)) + content


@pytest.mark.parametrize("syntax", ["explicit", "implicit", "deflated", "rle"])
@pytest.mark.parametrize("share", [0, 0.03, 0.1, 0.2, 0.3, 0.6, 0.97])
def test_a_file_cut_anywhere_is_a_doubt(tmp_path, syntax, share):
    last = write_datasets(series(transfer_syntax=syntax), tmp_path)[-1]
    last.write_bytes(last.read_bytes()[: int(last.stat().st_size * share)])
    (scan,) = read_scans(tmp_path)
    assert len(scan.volume.pixels) == 5
    assert "1 of 6 files cannot be used" in scan.doubts[0]


def test_a_cut_enhanced_file_keeps_its_header(tmp_path):
    (path,) = write_datasets(series(enhanced=True), tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    (scan,) = read_scans(path)
    assert scan.unusable == "The file cannot be used: it is cut short."
    assert scan.headers[0].PatientName == NAME


@pytest.mark.parametrize("syntax", ["rle", "jpeg-lossless", "jpeg-ls", "jpeg-2000"])
def test_half_a_compressed_stream_is_not_filled_in(tmp_path, syntax):
    datasets = series(transfer_syntax=syntax)
    with_stream(datasets[2], lambda stream: stream[: len(stream) * 3 // 4])
    scan = read_folder(datasets, tmp_path)
    assert len(scan.volume.pixels) == 5
    assert "could not be decoded" in texts(scan)


@pytest.mark.parametrize(
    "surplus", [bytes(64), bytes(1024), bytes(6000), b"\xff" * 512, bytes(range(100))], ids=len
)
def test_surplus_bytes_after_the_pixels(tmp_path, surplus):
    datasets = series()
    for dataset in datasets:
        dataset.PixelData += surplus
    np.testing.assert_array_equal(read_folder(datasets, tmp_path).volume.pixels, ramp().pixels)


@pytest.mark.parametrize("syntax", ["jpeg-lossless", "jpeg-ls", "jpeg-2000"])
def test_surplus_bytes_after_a_compressed_stream(syntax):
    (dataset,) = series(ramp(1), transfer_syntax=syntax)
    with_stream(dataset, lambda stream: stream + bytes(range(1, 65)))
    np.testing.assert_array_equal(read_object(dataset).pixels, ramp(1).pixels)


def test_blank_last_rows_do_not_make_a_wrong_matrix_pass_for_padding():
    pixels = np.zeros((1, 32, 40), np.float32)
    pixels[:, 4:24, 10:30] = 500
    (dataset,) = series(replace(ramp(1), pixels=pixels))
    assert "do not fit" in read_object(edit(dataset, Columns=36)).damage


@pytest.mark.parametrize(
    ("syntax", "name"), [(uid.JPEGExtended12Bit, "12-bit JPEG"), (uid.MPEG2MPML, "MPEG2")]
)
def test_an_encoding_that_is_not_read_is_named(syntax, name):
    (dataset,) = series(ramp(1), transfer_syntax="jpeg-ls")
    dataset.file_meta.TransferSyntaxUID = syntax
    assert name in read_object(dataset).damage


def test_a_jpeg_that_aborts_gdcm_costs_one_slice(tmp_path):
    datasets = series(transfer_syntax="jpeg-lossless")
    with_stream(datasets[2], lambda stream: stream.replace(b"\xff\xc4", b"\xff\0", 1))
    paths = write_datasets(datasets, tmp_path)
    unprotected = "import sys, dicom_cad.imaging.series.dicom_object as o; o.read_object(sys.argv[1])"
    assert subprocess.run(
        [sys.executable, "-c", unprotected, paths[2]], capture_output=True, cwd=tmp_path
    ).returncode
    (scan,) = read_scans(paths)
    np.testing.assert_array_equal(scan.volume.pixels, np.delete(ramp().pixels, 2, axis=0))
    assert "could not be decoded, since the child process" in texts(scan)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ImagePositionPatient": None}, "position"),
        ({"ImagePositionPatient": b"nan\\0\\0"}, "position"),
        ({"ImageOrientationPatient": [0] * 6}, "orientation"),
        ({"ImageOrientationPatient": b"a\\b"}, "orientation"),
        ({"PixelSpacing": [0, 0]}, "spacing"),
        ({"Rows": 0}, "rows"),
        ({"Columns": 30}, "do not fit"),
        ({"Rows": 64}, "do not fit"),
        ({"BitsAllocated": 7}, "do not fit"),
        ({"RescaleSlope": b"1e300"}, "rescale"),
        ({"NumberOfFrames": 3}, "geometry"),
        ({"PixelData": None}, "no pixels"),
        ({"Rows": 60000, "Columns": 60000}, "over the limit"),
        ({"NumberOfFrames": 100000}, "over the limit"),
    ],
)
def test_invalid_values_that_matter(tmp_path, change, cause):
    scan = read_folder(edit_all(series(), **change), tmp_path)
    assert cause in scan.unusable
    assert len(scan.headers) == 6


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b"ISO_IR 100", b"ISO IR 100"),
        (b"ISO_IR 100", b"KLINGON   "),
        (b"ISO_IR 100", b"ISO_IR 192"),
        (b"\x10\x00\x30\x00DA\x08\x0019700101", b"\x10\x00\x30\x00Po\x00\x00"),
        (b"19700101", b"********"),
        (b"DS\x02\x005 ", b"DS\x02\x00x "),
    ],
)
def test_invalid_values_that_do_not_matter(tmp_path, caplog, good, bad):
    for path in write_datasets(series(patient_name="Quartermaïne^Z", character_set="ISO_IR 100"), tmp_path):
        assert good in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(good, bad))
    with warnings.catch_warnings(record=True) as caught:
        (scan,) = read_scans(tmp_path)
    np.testing.assert_array_equal(scan.volume.pixels, ramp().pixels)
    assert not (texts(scan) or caught or caplog.text)


@pytest.mark.parametrize(
    ("syntax", "enhanced"), [("explicit", False), ("implicit", True), ("explicit", True)]
)
def test_mutated_headers_raise_and_reveal_nothing(tmp_path, caplog, syntax, enhanced):
    first, *others = write_datasets(series(ramp(3), transfer_syntax=syntax, enhanced=enhanced), tmp_path)
    sound, content, mutator = list(map(read_object, others)), first.read_bytes(), random.Random(1)
    caplog.set_level(logging.DEBUG)
    for _ in range(200):
        mutated = bytearray(content)
        for _ in range(mutator.randint(1, 4)):
            mutated[mutator.randrange(128, content.index(PIXEL_DATA) + 12)] = mutator.randrange(256)
        first.write_bytes(mutated)
        with warnings.catch_warnings(record=True) as caught:
            scan = assemble([read_object(first), *sound])
        assert scan.skipped or scan.unusable or np.isfinite(scan.volume.pixels).all()
        said = texts(scan) + caplog.text + "".join(str(warning.message) for warning in caught)
        assert NAME[:8] not in said
        assert PATIENT_ID[:8] not in said


@pytest.mark.parametrize("syntax", ["explicit", "implicit", "big-endian"])
def test_files_without_preamble_or_suffix(tmp_path, syntax):
    for number, dataset in enumerate(series(transfer_syntax=syntax)):
        content = encoded(dataset)
        (tmp_path / f"IM{number}").write_bytes(content[144 + int.from_bytes(content[140:144], "little") :])
    (scan,) = read_scans(tmp_path)
    np.testing.assert_array_equal(scan.volume.pixels, ramp().pixels)


def test_an_icon_in_a_long_header_is_not_taken_for_the_pixels(tmp_path):
    datasets = series()
    for dataset in datasets:
        dataset.ReferencedImageSequence = [series(ramp(1, 2, 2))[0]]
        dataset.private_block(0x0029, "LONG", create=True).add_new(0x10, "OB", bytes(200_000))
    np.testing.assert_array_equal(read_folder(datasets, tmp_path).volume.pixels, ramp().pixels)


def test_inflation_is_bounded():
    content = encoded(series(ramp(1), transfer_syntax="deflated")[0])
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    start = packer.compress(b"\x09\x00\x10\x10OB\0\0" + struct.pack("<L", 0xF0000000)) + packer.flush(
        zlib.Z_FULL_FLUSH
    )
    megabyte = packer.compress(bytes(limits.MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    bomb = io.BytesIO(content[: 144 + int.from_bytes(content[140:144], "little")] + start + megabyte * 4000)
    tracemalloc.start()
    with pytest.raises(DicomCadError, match="over the limit"):
        read_header(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * limits.MAX_HEADER_BYTES


@pytest.mark.parametrize(
    ("depth", "refused"), [(limits.MAX_NESTING, False), (limits.MAX_NESTING + 1, True), (5000, True)]
)
def test_nesting_is_bounded(depth, refused):
    defined = b""
    for _ in range(depth):
        defined = sequence(ITEM + struct.pack("<L", len(defined)) + defined)
    opening = b"\x40\x00\x30\xa7SQ\0\0\xff\xff\xff\xff" + ITEM + b"\xff\xff\xff\xff"
    closing = b"\xfe\xff\x0d\xe0\0\0\0\0\xfe\xff\xdd\xe0\0\0\0\0"
    for nested in (defined, opening * depth + closing * depth):
        if refused:
            with pytest.raises(DicomCadError, match="nested deeper"):
                read_header(before_pixels(nested))
        else:
            assert "ContentSequence" in read_header(before_pixels(nested))


def test_too_many_items_are_refused_unless_they_are_frames_of_something_else():
    items = (ITEM + bytes(4)) * (limits.MAX_ITEMS + 1)
    with pytest.raises(DicomCadError, match="sequence items"):
        read_header(before_pixels(sequence(items)))
    header = read_header(before_pixels(sequence(items, tag=b"\x00\x52\x30\x92")))
    assert "diffusion" in skip_reason(edit(header, SeriesDescription="DTI"))


def test_limits_on_a_series_and_a_file(tmp_path, monkeypatch):
    assert limits.over_limit(Attributes.of(series()[0])) is None
    monkeypatch.setattr(limits, "MAX_IMAGES", 5)
    assert "6 slices are over the limit of 5" in read_folder(series(), tmp_path).unusable
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    assert "over the limit" in read_object(next(tmp_path.iterdir())).damage
