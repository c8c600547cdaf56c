"""The few header values that the node keeps in its database, for the console to show."""

from pydicom import Dataset

_SHOWN = {
    "study_uid": "StudyInstanceUID",
    "patient_name": "PatientName",
    "patient_id": "PatientID",
    "accession": "AccessionNumber",
    "study_date": "StudyDate",
    "description": "SeriesDescription",
}


def shown_values(header: Dataset) -> dict[str, str]:
    """By column. A value that cannot be read is left empty."""
    values = dict.fromkeys(_SHOWN, "")
    for column, keyword in _SHOWN.items():
        try:
            values[column] = "".join(filter(str.isprintable, str(header.get(keyword) or "")[:256]))
        except Exception:
            continue
    return values
