"""Small series that are quick to make, and whose every voxel says where it is."""

import io

import numpy as np
from pydicom import DataElement, config
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from dicom_cad.imaging.dicom.attributes import Attributes
from dicom_cad.imaging.series import selection
from dicom_cad.imaging.series.assembly import assemble, read_object
from dicom_cad.imaging.volume import Volume
from dicom_cad.simulator.study import StudyOptions, make_series

NAME, PATIENT_ID = "Quartermaine^Zebulon", "ID-7741-SECRET"


def ramp(slices=6, rows=32, columns=40, step=5.5, thickness=5.0):
    pixels = 1 + np.arange(slices * rows * columns, dtype=np.float32).reshape(slices, rows, columns) % 30011
    positions = np.array([-20.0, -30, -10]) + np.outer(np.arange(slices) * step, [0, 0, 1])
    return Volume(pixels, positions, np.eye(2, 3), (0.9, 0.7), thickness)


def series(volume=None, **options):
    options = {"patient_name": NAME, "patient_id": PATIENT_ID, "uid_seed": "sample"} | options
    return make_series(volume or ramp(), StudyOptions(**options))


def edit(dataset, **values):
    """None deletes an attribute, and bytes are put in as they are, however invalid."""
    for keyword, value in values.items():
        tag = Tag(tag_for_keyword(keyword))
        if value is None:
            dataset.pop(tag, None)
        elif isinstance(value, bytes):
            value += b" " * (len(value) % 2)
            dataset[tag] = RawDataElement(tag, dictionary_VR(tag), len(value), value, 0, False, True)
        else:
            dataset[tag] = DataElement(tag, dictionary_VR(tag), value, validation_mode=config.IGNORE)
    return dataset


def edit_all(datasets, **values):
    return [edit(dataset, **values) for dataset in datasets]


def encoded(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def scan_of(datasets):
    return assemble(map(read_object, datasets))


def texts(scan):
    return " ".join(filter(None, [scan.skipped, scan.unusable, *scan.doubts]))


def skip_reason(header, **options):
    return selection.skip_reason(Attributes.of(header), **options)
