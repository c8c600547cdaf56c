"""Regional models of features version 1, whose windows know nothing of the atlas. Users keep such files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicom_cad.features.windows import FEATURE_COUNT, Floats, describe, fluid_level, grey_levels
from dicom_cad.imaging.head.normalisation import Head
from dicom_cad.imaging.head.slices import SIZE
from dicom_cad.learning.logistic import logistic
from dicom_cad.learning.model_file import ModelFile
from dicom_cad.triage.assessment import ModelIdentity
from dicom_cad.triage.models import Evidence, identity_of
from dicom_cad.triage.regional.classifier import Classifier
from dicom_cad.triage.regional.findings import heat_map, masses
from dicom_cad.triage.regional.windows import NEIGHBOUR_MM, enlarged, heat_of, persistent
from dicom_cad.triage.screening import Subject
from dicom_cad.triage.thresholds import Thresholds


@dataclass(frozen=True, eq=False)
class FlatModel:
    """Finds large masses alone."""

    identity: ModelIdentity
    thresholds: Thresholds
    card: Mapping[str, Any]
    classifier: Classifier
    lines: NDArray[np.float64]
    """For a picture and for a series, the slope and intercept from a peak to the log odds of abnormal."""
    not_looked_for: tuple[str, ...] = (
        "lesions under about 20 mm",
        "multiple sclerosis and other small white-matter lesions",
        "atrophy",
        "haemorrhage and acute infarcts that are not bright on T2",
        "disease of the vessels, pituitary, orbits, skull and sinuses",
    )

    def examine(self, subject: Subject) -> Evidence:
        """Outlines follow half the map's peak."""
        head, brain = subject.anatomy.head, subject.anatomy.brain
        heat = self._heat(head)
        lasting = persistent(heat, brain.neighbours(NEIGHBOUR_MM))

        def probability_of(peak: float) -> float:
            return float(logistic(np.polyval(self.lines[int(len(heat) > 1)], peak)))

        peak = float(lasting.max())
        probability, least = probability_of(peak), self.thresholds.upper
        shares = enlarged(heat) * brain.inside / max(peak, 1e-6)
        regions = masses(subject, shares, lasting, probability_of, least) if probability >= least else []
        return Evidence(probability, tuple(regions), heat_map(heat, head))

    def lesion_map(self, head: Head) -> Floats:
        """The probability of a lesion at each pixel of the head."""
        return enlarged(self._heat(head), SIZE)

    def _heat(self, head: Head) -> Floats:
        fluid = fluid_level(head.pixels, head.brain)
        described = [
            describe(grey_levels(pixels, fluid), brain)
            for pixels, brain in zip(head.pixels, head.brain, strict=True)
        ]
        cells, features = zip(*described, strict=True)
        return heat_of(np.stack(cells), self.classifier.probabilities(np.concatenate(features)))


def flat_model(model_file: ModelFile, thresholds: Thresholds) -> FlatModel:
    """Raises KeyError or ValueError if the file is not whole."""
    return FlatModel(
        identity_of(model_file),
        thresholds,
        dict(model_file.header["card"]),
        Classifier.from_arrays(model_file.arrays, "", FEATURE_COUNT),
        model_file.arrays["calibration"].astype(np.float64).reshape(2, 2),
    )
