"""The three classifiers of the regional model, and what they mark in a brain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy.placement import Brain
from dicom_cad.features.context import tall
from dicom_cad.features.windows import Floats
from dicom_cad.imaging.cores import meanwhile
from dicom_cad.triage.regional import usual
from dicom_cad.triage.regional.classifier import Classifier
from dicom_cad.triage.regional.pixels import (
    EDGE_FEATURES,
    LEAST_HEAT,
    PIXEL_FEATURES,
    Pixels,
    heat_features,
)
from dicom_cad.triage.regional.usual import Usual
from dicom_cad.triage.regional.windows import NEIGHBOUR_MM, WINDOW_FEATURES, Windows, enlarged, heat_of


@dataclass(frozen=True, eq=False)
class Detectors:
    """One classifier finds masses among windows, one their edges among pixels, and one plaques."""

    usual: Usual
    masses: Classifier
    edges: Classifier
    plaques: Classifier

    def heat(self, windows: Windows) -> Floats:
        """(slabs, 32, 32): the probability of a mass."""
        return mass_heat(windows, self.usual, self.masses)

    def plaque_map(self, brain: Brain) -> tuple[Floats, Pixels]:
        """(slabs, 128, 128): the probability of a plaque. With it come the pixels, for `mass_map`."""
        plaques, pixels = np.zeros(brain.inside.shape, np.float32), Pixels(brain)
        bright = pixels.plaque_candidates()
        plaques.put(bright, self.plaques.probabilities(pixels.features(bright)))
        return plaques, pixels

    def mass_map(self, brain: Brain, pixels: Pixels, heat: Floats, plaques: Floats) -> Floats:
        """(slabs, 128, 128): the probability of lying within the edge of a mass, where this heat is."""
        warm = np.flatnonzero(brain.inside & (enlarged(heat) > LEAST_HEAT))
        own = meanwhile(lambda: pixels.features(warm))
        around = heat_features(heat, brain.half_grey, brain.inside, brain.neighbours(NEIGHBOUR_MM), warm)
        within = self.edges.probabilities(np.hstack([own(), around]))
        masses = np.zeros_like(plaques)
        # Beside a mass, what looks like a plaque is its oedema.
        masses.put(warm, np.minimum(within + plaques.take(warm), 1))
        return np.asarray(tall(cv2.GaussianBlur, masses, (0, 0), 1.0) * brain.inside)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """What `from_arrays` reads."""
        arrays: dict[str, NDArray[Any]] = {"usual": np.stack([self.usual.means, self.usual.spreads])}
        for name in ("masses", "edges", "plaques"):
            arrays |= getattr(self, name).to_arrays(f"{name}_")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Raises KeyError or ValueError if they are not a whole set."""
        return cls(
            Usual(*arrays["usual"].reshape(2, int(np.prod(usual.SHAPE)), len(usual.COLUMNS))),
            Classifier.from_arrays(arrays, "masses_", WINDOW_FEATURES + len(usual.COLUMNS)),
            Classifier.from_arrays(arrays, "edges_", EDGE_FEATURES),
            Classifier.from_arrays(arrays, "plaques_", PIXEL_FEATURES),
        )


def mass_heat(windows: Windows, usual: Usual, classifier: Classifier) -> Floats:
    """(slabs, 32, 32): the probability of a mass."""
    return heat_of(windows.cells, classifier.probabilities(usual.extend(windows.features, windows.voxels)))
