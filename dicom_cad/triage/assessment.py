"""The result of judging one series or picture."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

RESEARCH_USE = "Research software, not a medical device. Not for diagnosis or treatment decisions."


class Verdict(StrEnum):
    NORMAL = "normal"
    ABNORMAL = "abnormal"
    UNDETERMINED = "undetermined"
    SKIPPED = "skipped"


class Side(StrEnum):
    """The patient's side."""

    LEFT = "left"
    RIGHT = "right"
    MIDLINE = "midline"


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    method: str
    version: str
    sha256: str


@dataclass(frozen=True)
class Outline:
    """A closed polygon on one slice of the volume."""

    slice_index: int
    points: tuple[tuple[float, float], ...]
    """(column, row) in the source image; (0, 0) is the first pixel's top left corner (PS3.3 C.18.6.1.2)."""


@dataclass(frozen=True)
class Region:
    """One finding."""

    side: Side
    probability: float
    size_mm: float
    """The longest diameter within a slice."""
    key_slice: int
    """The slice that shows it best; one of the outlines lies on it."""
    outlines: tuple[Outline, ...]

    @property
    def slices(self) -> tuple[int, ...]:
        return tuple(sorted({outline.slice_index for outline in self.outlines}))


@dataclass(frozen=True, eq=False)
class HeatMap:
    """The probability of a lesion on a coarse grid over each slice."""

    values: NDArray[np.float32]
    """(slices, grid rows, grid columns), 0 to 1."""
    to_source: NDArray[np.float64]
    """(slices, 2, 3): affine maps from grid (column, row) indices to source (column, row) indices."""

    def on_source(self, slice_index: int, shape: tuple[int, int]) -> NDArray[np.float32]:
        """One slice's map, resampled to the source image's (rows, columns)."""
        import cv2

        warped = cv2.warpAffine(self.values[slice_index], self.to_source[slice_index], shape[::-1])
        return np.asarray(warped, dtype=np.float32)


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    probability: float | None
    """Of abnormal; None if nothing was scored."""
    reason: str
    model: ModelIdentity
    regions: tuple[Region, ...] = ()
    """Most probable first."""
    whole_brain: bool = False
    """The stack reaches past the brain at both ends."""
    not_looked_for: tuple[str, ...] = ()
    """What this model does not reliably find, as lower-case noun phrases."""
    heat: HeatMap | None = field(default=None, compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Everything but the heat map, as plain values."""
        return {
            "verdict": self.verdict.value,
            "probability": self.probability,
            "reason": self.reason,
            "regions": [
                vars(region)
                | {"slices": region.slices, "outlines": [vars(outline) for outline in region.outlines]}
                for region in self.regions
            ],
            "not_looked_for": self.not_looked_for,
            "model": vars(self.model),
            "notice": RESEARCH_USE,
        }
