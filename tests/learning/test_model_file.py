import hashlib
import io
import json
import zipfile

import numpy as np
import pytest

from dicom_cad.errors import DicomCadError
from dicom_cad.learning import model_file
from dicom_cad.learning.model_file import (
    encode_model_file,
    read_model_file,
    require_writable,
    write_model_file,
)

HEADER = {"method": "paper", "site": "Zürich"}
ARRAYS = {"weights": np.arange(6.0).reshape(2, 3).T, "first/kernel": np.array("rbf")}


def with_member(path, name, data):
    with zipfile.ZipFile(io.BytesIO(encode_model_file(HEADER, ARRAYS))) as good:
        members = {member: good.read(member) for member in good.namelist()} | {name: data}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return path


def test_round_trip(tmp_path):
    path = tmp_path / "new" / "model.dcad"
    digest = write_model_file(path, HEADER, ARRAYS)
    read = read_model_file(path)
    assert read.header == HEADER
    assert read.sha256 == digest == hashlib.sha256(path.read_bytes()).hexdigest()
    np.testing.assert_equal(read.arrays, ARRAYS)
    assert list(path.parent.iterdir()) == [path]


def test_bytes_depend_on_neither_order_nor_date():
    content = encode_model_file(HEADER, ARRAYS)
    assert content == encode_model_file(dict(reversed(HEADER.items())), dict(reversed(ARRAYS.items())))
    assert {member.date_time[0] for member in zipfile.ZipFile(io.BytesIO(content)).infolist()} == {1980}


def test_a_failed_write_keeps_the_old_model(tmp_path, monkeypatch):
    path = tmp_path / "model.dcad"
    digest = write_model_file(path, HEADER, ARRAYS)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(model_file.os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_model_file(path, {}, {})
    assert read_model_file(path).sha256 == digest
    assert list(tmp_path.iterdir()) == [path]


def test_no_damaged_byte_changes_a_model_unnoticed(tmp_path):
    content, path = encode_model_file(HEADER, ARRAYS), tmp_path / "model.dcad"
    for index in range(len(content)):
        flipped = content[:index] + bytes([content[index] ^ (1 << index % 8)]) + content[index + 1 :]
        for damaged in (flipped, content[:index]):
            path.write_bytes(damaged)
            try:
                read = read_model_file(path)
            except DicomCadError as error:
                assert "damaged" in str(error) or "too large" in str(error)
            else:
                assert read.header == HEADER
                np.testing.assert_equal(read.arrays, ARRAYS)


def test_a_newer_format_says_to_upgrade(tmp_path):
    newer = json.dumps({"format": "dicom-cad model", "format_version": 2})
    with pytest.raises(DicomCadError, match=r"version 2, newer .* Upgrade"):
        read_model_file(with_member(tmp_path / "m", "model.json", newer))


def test_pickles_false_sizes_and_deep_json_are_refused(tmp_path):
    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}]))
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for name, data in (
        ("weights.npy", pickled.getvalue()),
        ("weights.npy", huge.getvalue()),
        ("model.json", "[" * 10**5),
    ):
        with pytest.raises(DicomCadError, match="damaged"):
            read_model_file(with_member(tmp_path / "m", name, data))


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_BYTES", 1 << 20)
    with pytest.raises(DicomCadError, match="too large"):
        read_model_file(with_member(tmp_path / "m", "weights.npy", bytes(2 << 20)))


def test_only_a_model_may_be_replaced(tmp_path):
    write_model_file(tmp_path / "model", HEADER, ARRAYS)
    require_writable(tmp_path / "model")
    (tmp_path / "cases.csv").write_text("path,label", encoding="utf-8")
    with pytest.raises(DicomCadError, match="not a model file"):
        require_writable(tmp_path / "cases.csv")
    with pytest.raises(DicomCadError, match="no model file"):
        read_model_file(tmp_path / "absent")
