"""Whether a model has earned the right to answer a scanner."""

from dicom_cad.errors import DicomCadError
from dicom_cad.triage.models import Model


def require_validated(model: Model) -> None:
    """Raises DicomCadError unless, on unseen patients, the 95% interval of its AUC lies above 0.5."""
    match model.card.get("validation"):
        case {
            "split": "patient" | "site",
            "auc": float(auc),
            "intervals": {"auc": [float(low), float(high)]},
        }:
            if not low > 0.5:
                raise DicomCadError(
                    f"This model cannot be served: its result by patient is not above chance (AUC {auc:.2f}, "
                    f"95% interval {low:.2f} to {high:.2f}). Train it on more patients of each class."
                )
        case _:
            raise DicomCadError(
                "This model cannot be served: it has no result by patient. Train it again from a manifest "
                "with a patient column, or from folders with a subfolder for each patient."
            )
