import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from pydicom.uid import CTImageStorage

from dicom_cad.imaging.dicom.dicom_file import read_header
from dicom_cad.imaging.series.assembly import read_object
from tests.imaging.samples import NAME, edit, edit_all, encoded, ramp, scan_of, series, skip_reason, texts

CORONAL, SAGITTAL = [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]
PHILIPS_REFORMAT = ["DERIVED", "SECONDARY", "PROJECTION IMAGE", "M", "SE"]


def reason(**values):
    dataset = edit(series(ramp(1))[0], **{"StudyDescription": None} | values)
    found = skip_reason(dataset)
    assert found == skip_reason(read_header(io.BytesIO(encoded(dataset))))
    return found


ACCEPTED = {
    "conventional spin echo": {"EchoTime": 80, "RepetitionTime": 2000, "EchoTrainLength": 1},
    "no text at all": {"SeriesDescription": None, "BodyPartExamined": None},
    "PROPELLER in research mode": {"ScanningSequence": "RM", "SeriesDescription": "Ax T2 PROPELLER"},
    "BLADE": {"SeriesDescription": "t2_blade_tra_fs", "SequenceName": "*tseBR2d1_28", "ScanOptions": "FS"},
    "MultiVane": {"ImageType": ["ORIGINAL", "PRIMARY", "M_SE", "M", "SE"], "DiffusionBValue": 0.0},
    "SPAIR": {"ScanningSequence": ["SE", "IR"], "InversionTime": 220, "SeriesDescription": "T2 SPAIR"},
    "Dixon water": {"ImageType": ["DERIVED", "PRIMARY", "DIXON", "WATER"]},
    "TI of zero": {"InversionTime": 0},
    "long TR at 3 T": {"RepetitionTime": 11000},
    "oblique by 35 degrees": {"ImageOrientationPatient": [1, 0, 0, 0, 0.8192, -0.5736]},
    "3D": {"MRAcquisitionType": "3D", "EchoTime": 564, "RepetitionTime": 3200, "SequenceName": "*spc_314ns"},
    "HASTE": {"RepetitionTime": 900, "EchoTime": 85, "SequenceName": "*h2d1_256"},
    "a reformat": {"ImageType": ["DERIVED", "SECONDARY", "MPR"]},
    "a short echo that may have a long one": {"EchoTime": 14, "RepetitionTime": 3000},
    "T2 that is called T1": {"SeriesDescription": "AX T1"},
    "T2 that is called FLAIR": {"SeriesDescription": "FLAIR", "RepetitionTime": 3500},
    "T2 that is called sagittal": {"SeriesDescription": "SAG T2"},
    "no timing but a name": {"EchoTime": None, "RepetitionTime": None},
    "decimal comma": {"EchoTime": b"98,5", "SeriesDescription": None},
    "head and neck": {"BodyPartExamined": "HEADNECK"},
    "brain and spine": {"BodyPartExamined": None, "StudyDescription": "Brain+C-spine"},
    "brain in a spine study": {"BodyPartExamined": "CSPINE", "SeriesDescription": "AX T2 BRAIN"},
    "Siemens's reformat": {"ImageType": ["DERIVED", "SECONDARY", "PROJECTION IMAGE", "CSA MPR", "", "M"]},
    "GE's reformat": {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]},
    "Dixon in phase": {"ImageType": ["DERIVED", "PRIMARY", "DIXON", "IN_PHASE"]},
    "a subject's number": {"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "sub-01_T2w"},
    "GE's examination name": {"Manufacturer": "GE", "SeriesDescription": None, "ProtocolName": "DWI FLAIR"},
}
SKIPPED = {
    "TR is 500": {"EchoTime": 12, "RepetitionTime": 500},
    "TI 2500": {"InversionTime": 2500},
    "TI 150": {"InversionTime": 150, "ScanningSequence": ["SE", "IR"], "ScanOptions": "FS"},
    "inversion recovery": {"ScanningSequence": "IR"},
    "FLAIR, by its name": {"SeriesDescription": "t2_tse_dark-fluid_tra", "RepetitionTime": 9000},
    "gradient echo": {"ScanningSequence": "GR", "SeriesDescription": "T2*"},
    "echo planar": {"ScanningSequence": ["EP", "SE"]},
    "diffusion": {"DiffusionBValue": 1000.0},
    "diffusion, by its name": {"SeriesDescription": "Ax DWI PROPELLER"},
    "localizer": {"SeriesDescription": "3-pl SSFSE"},
    "magnitude": {"ImageType": ["ORIGINAL", "PRIMARY", "P"]},
    "parameter map": {"ImageType": ["DERIVED", "PRIMARY", "T2 MAP"]},
    "fluid only": {"EchoTime": 700},
    "no valid echo time": {"EchoTime": b"abc", "SeriesDescription": None},
    "coronal": {"ImageOrientationPatient": CORONAL},
    "sagittal": {"ImageOrientationPatient": SAGITTAL},
    "prostate": {"BodyPartExamined": "PROSTATE"},
    "cspine": {"BodyPartExamined": "CSPINE", "StudyDescription": "MRI C-SPINE W/ AND W/O CONTRAST"},
    "spine": {"SeriesDescription": "T2 C-SPINE", "BodyPartExamined": "CSPINE", "StudyDescription": "Brain"},
    "lumbar": {"SeriesDescription": "AX T2 LUMBAR", "BodyPartExamined": None},
    "a projection": {"ImageType": ["DERIVED", "PRIMARY", "PROJECTION IMAGE"]},
    "a projection, by its name": {"ImageType": PHILIPS_REFORMAT, "SeriesDescription": "MIP T2"},
    "T2: a projection": {"ImageType": PHILIPS_REFORMAT, "SliceThickness": 20},
    "Not T2: diffusion, by its name": {"SeriesDescription": "resolve_4scan_trace_tra"},
    "T2: diffusion, by its name": {"SeriesDescription": "T2 DWI b0"},
    "inversion recovery, by its name": {"SequenceName": "*tir2d1_15"},
    "knee": {"BodyPartExamined": None, "StudyDescription": f"MR KNEE {NAME}"},
    "CT Image": {"SOPClassUID": CTImageStorage},
    "colour": {"SamplesPerPixel": 3},
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepts_clinical_t2(name):
    assert reason(**ACCEPTED[name]) is None
    assert read_object(edit(series(ramp(1))[0], **ACCEPTED[name])).contested is None


@pytest.mark.parametrize(
    ("values", "objection"),
    [
        ({"SeriesDescription": "tse_tra DEEP RESOLVE"}, "diffusion"),
        ({"SeriesDescription": "AX T2 before DTI"}, "diffusion"),
        ({"SeriesDescription": "AX T2 EPI protocol"}, "echo planar"),
        ({"SeriesDescription": "AX T2 Tumour Localization"}, "localizer"),
        ({"SeriesDescription": "T2w_dir-AP", "ScanningSequence": "RM"}, "inversion"),
        ({"SeriesDescription": "T2 after FLAIR", "RepetitionTime": 5500}, "FLAIR"),
        ({"SeriesDescription": "AX T2 ARM 2"}, "arm"),
        ({"SeriesDescription": "AX T2 ARM B", "BodyPartExamined": None, "StudyDescription": None}, "arm"),
        ({"BodyPartExamined": "CSPINE", "StudyDescription": "MRI BRAIN AND C-SPINE"}, "cspine"),
        ({"BodyPartExamined": "CSPINE", "StudyDescription": "MS protocol"}, "cspine"),
        ({"BodyPartExamined": "NECK", "StudyDescription": "MRT Schädel"}, "neck"),
        ({"BodyPartExamined": None, "StudyDescription": "MR hjerne og cervical"}, "cervical"),
        ({"ImageType": PHILIPS_REFORMAT}, "projection"),
    ],
)
def test_a_header_in_conflict_is_left_to_the_pixels(values, objection):
    datasets = edit_all(series(), **values)
    scan = scan_of(datasets)
    assert (skip_reason(datasets[0]), texts(scan), len(scan.volume.pixels)) == (None, "", 6)
    assert objection in scan.contested
    assert scan_of(edit_all(datasets, PixelData=None)).skipped == scan.contested


@pytest.mark.parametrize(
    ("kind", "terms"),
    [
        ("projection", "MAXIMUM,MINIMUM,MIP_TRA,CSA MIP THIN,HD MIP,MIN IP,MINIP,MAX_IP,MNIP,CSA VRT"),
        ("subtraction", "MODULUS SUBTRACT,PHASE SUBTRACT,SUBTRACTION,SUBTRACT,SUB"),
        ("arithmetic", "DIVISION,MULTIPLICATION,STD_DEVIATION"),
        ("map", "DENSITY MAP,VELOCITY MAP,T2_MAP,QUANTITY,MULTI_QMAP"),
    ],
)
def test_computed_images_are_skipped_even_as_reformats(kind, terms):
    for term in terms.split(","):
        assert kind in reason(ImageType=["DERIVED", "PRIMARY", "MPR", term])


def test_the_unweighted_images_of_a_diffusion_series_are_skipped_with_it():
    weighted = edit_all(series(uid_seed="other"), DiffusionBValue=1000.0)
    assert scan_of(edit_all(series(), DiffusionBValue=0.0) + weighted).skipped == "Not T2: diffusion."


@pytest.mark.parametrize("expected", SKIPPED)
def test_skips_with_the_cause(expected):
    found = reason(**SKIPPED[expected])
    assert expected in found
    assert "quartermaine" not in found.lower()


@pytest.mark.parametrize("syntax", ["explicit", "implicit"])
@pytest.mark.parametrize(
    ("group", "creator", "offset", "vr", "value", "expected"),
    [
        (0x0019, "SIEMENS MR HEADER", 0x0C, "IS", 1000, "diffusion"),
        (0x0043, "GEMS_PARM_01", 0x39, "IS", [1000001000, 8, 0, 0], "diffusion"),
        (0x2001, "Philips Imaging DD 001", 0x13, "SL", 63, "echo planar"),
        (0x2001, "Philips Imaging DD 001", 0x03, "FL", struct.unpack("f", struct.pack("f", 1.7e38))[0], None),
        (0x0019, "SOMEONE ELSE", 0x0C, "IS", 1000, None),
    ],
)
def test_reads_private_attributes_by_their_owner(syntax, group, creator, offset, vr, value, expected):
    dataset = series(ramp(1), transfer_syntax=syntax)[0]
    dataset.private_block(group, creator, create=True).add_new(offset, vr, value)
    assert skip_reason(read_header(io.BytesIO(encoded(dataset)))) == (expected and f"Not T2: {expected}.")


def test_enhanced_timing_comes_from_the_functional_groups():
    (dataset,) = series(enhanced=True)
    assert skip_reason(dataset) is None
    dataset.SharedFunctionalGroupsSequence[0].MRModifierSequence[0].InversionRecovery = "YES"
    assert "inversion" in skip_reason(dcmread(io.BytesIO(encoded(dataset))))


def test_an_enhanced_file_that_is_cut_before_its_echo_time_is_damaged_and_not_skipped():
    (dataset,) = series(enhanced=True)
    unnamed = encoded(dataset).replace(b"T2", b"XX").replace(b"t2", b"xx")
    cuts = [read_object(io.BytesIO(unnamed[:size])) for size in range(140, len(unnamed) - 1, 37)]
    assert all(found.damage and not found.skipped for found in cuts)


def test_any_plane_waives_all_but_being_an_mr_image():
    dataset = edit(series(ramp(1))[0], ImageOrientationPatient=CORONAL, InversionTime=2500)
    assert skip_reason(dataset, any_plane=True) is None
    assert skip_reason(edit(dataset, SOPClassUID=CTImageStorage), any_plane=True)


KEYWORDS = (
    "EchoTime RepetitionTime InversionTime ImageOrientationPatient ImageType SamplesPerPixel DiffusionBValue"
)


@given(st.sampled_from([*KEYWORDS.split(), "SOPClassUID", "AnatomicRegionSequence"]), st.binary(max_size=24))
def test_any_bytes_give_an_answer(keyword, value):
    found = skip_reason(edit(series(ramp(1))[0], **{keyword: value}))
    assert found is None or found.startswith("Not ")
