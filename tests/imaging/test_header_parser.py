import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread

from dicom_cad.imaging.dicom.attributes import Attributes, remembered
from dicom_cad.imaging.dicom.dicom_file import open_dicom, read_header
from dicom_cad.imaging.dicom.header_parser import items
from tests.imaging.samples import edit, encoded, ramp, scan_of, series

TEXTS = st.text("aé", max_size=5)
CHANGES = st.lists(
    st.tuples(st.sampled_from(["ISO_IR 100", "ISO_IR 192"]), TEXTS, TEXTS), min_size=2, max_size=4
)


def with_open_sequence(image, text):
    item = Dataset()
    item.CodeMeaning = text
    item.is_undefined_length_sequence_item = True
    image.AnatomicRegionSequence = [item]
    image["AnatomicRegionSequence"].is_undefined_length = True
    return image


@pytest.mark.parametrize("syntax", ["implicit", "explicit", "big-endian"])
@given(CHANGES)
def test_a_header_is_what_pydicom_reads_whatever_was_read_before(syntax, changes):
    for character_set, name, meaning in changes:
        image = with_open_sequence(series(ramp(1), transfer_syntax=syntax)[0], meaning)
        image.SpecificCharacterSet, image.PatientName = character_set, name
        header = read_header(io.BytesIO(content := encoded(image)))
        expected = dcmread(io.BytesIO(content), stop_before_pixels=True)
        assert header.to_json_dict() == expected.to_json_dict()
        assert header.file_meta.to_json_dict() == expected.file_meta.to_json_dict()


def test_a_change_to_one_header_reaches_no_other():
    content = encoded(with_open_sequence(series(ramp(1))[0], "Brain"))
    first = read_header(io.BytesIO(content))
    first.AnatomicRegionSequence[0].CodeMeaning, first.PatientID = "Knee", "other"
    second = read_header(io.BytesIO(content))
    assert second.AnatomicRegionSequence[0].CodeMeaning == "Brain" and second.PatientID != "other"


TREES = st.recursive(
    st.just([]),
    lambda trees: st.lists(st.tuples(st.booleans(), st.booleans(), trees), max_size=3),
    max_leaves=8,
)
DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"


def nested(dataset, tree):
    dataset.ContentSequence = [nested(Dataset(), below) for _, _, below in tree]
    for item, (is_open, _, _) in zip(dataset.ContentSequence, tree, strict=True):
        item.is_undefined_length_sequence_item = is_open
    dataset["ContentSequence"].is_undefined_length = any(is_open for _, is_open, _ in tree)
    dataset.EncapsulatedDocument = DELIMITER
    return dataset


def shape(elements):
    assert Attributes(elements).raw("EncapsulatedDocument") == DELIMITER
    return [shape(item) for item in items(elements[0x0040A730])]


@pytest.mark.parametrize("syntax", ["implicit", "explicit", "big-endian"])
@given(TREES)
def test_sequences_of_any_mix_of_lengths_keep_their_items(syntax, tree):
    def bare(tree):
        return [bare(below) for _, _, below in tree]

    content = encoded(nested(series(ramp(1), transfer_syntax=syntax)[0], tree))
    with open_dicom(io.BytesIO(content)) as file:
        assert shape(file.values.elements) == bare(tree)
        assert (
            file.header.to_json_dict() == dcmread(io.BytesIO(content), stop_before_pixels=True).to_json_dict()
        )


@given(st.lists(st.tuples(st.sampled_from([None, 1, 2]), st.sampled_from([None, 3, 4]), st.booleans())))
def test_a_remembered_result_follows_every_value_that_it_read(changes):
    def choice(values):
        return values.number("EchoTime") or values.number("RepetitionTime")

    quick, image = remembered(choice), series(ramp(1))[0]
    for echo, repetition, from_file in changes:
        edit(image, EchoTime=echo, RepetitionTime=repetition)
        assert quick(Attributes.of(read_header(io.BytesIO(encoded(image))) if from_file else image)) == (
            echo or repetition
        )


def test_pixels_of_many_megabytes_are_read_whole_or_not_at_all(tmp_path):
    volume, path = ramp(9, 512, 512), tmp_path / "frames.dcm"
    path.write_bytes(encoded(series(volume, enhanced=True)[0]))
    assert (scan_of([path]).volume.pixels == volume.pixels).all()
    path.write_bytes(path.read_bytes()[:-2])
    assert "cut short" in scan_of([path]).unusable


def test_an_open_sequence_that_begins_the_dataset_is_no_part_of_the_file_meta():
    image = edit(series(ramp(1), transfer_syntax="explicit")[0], SpecificCharacterSet=None)
    image.LanguageCodeSequence = [edit(Dataset(), CodeValue="en")]
    image["LanguageCodeSequence"].is_undefined_length = True
    assert read_header(io.BytesIO(encoded(image))).LanguageCodeSequence[0].CodeValue == "en"
