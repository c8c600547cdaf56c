from dicom_cad.learning.manifest import read_manifests
from dicom_cad.retrieval.evaluation import chosen_entries, describe_entries, evaluate

FIVE = ("normal", "meningioma", "astrocytoma", "schwannoma", "neurocytoma")


def test_the_lesion_finds_the_disease_in_other_patients(shared_data):
    entries = chosen_entries(read_manifests([shared_data / "tumours.csv"], need="diagnosis"), FIVE)
    (row,) = (row for row in evaluate(describe_entries(entries, ["lesion"])) if row["split"] == "patient")
    assert (row["cases"], row["patients"]) == (492, 86)
    assert row["precision_at_5"] >= 0.60
