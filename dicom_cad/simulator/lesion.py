"""Lesions for the synthetic head."""

from dataclasses import dataclass

import numpy as np

from dicom_cad.errors import DicomCadError
from dicom_cad.simulator.anatomy import Canvas
from dicom_cad.simulator.shapes import Field, Points, Waves, inside, length

SIDES = ("left", "right")
KINDS = ("glioma", "metastasis", "meningioma", "infarct", "cyst")
# A point deep in the lobe, and the nearest point of the brain's surface, on the right.
_LOBES = {
    "frontal": ((30, 26, 26), (45, 39, 35)),
    "parietal": ((36, -50, 38), (53, -60, 45)),
    "temporal": ((46, -22, -8), (67, -22, -8)),
    "occipital": ((27, -74, 12), (37, -92, 12)),
}
PLACES = tuple(_LOBES)


@dataclass(frozen=True)
class Lesion:
    side: str = "right"
    """The patient's."""
    kind: str = "glioma"
    place: str = "frontal"
    diameter_mm: float = 40.0
    """Roughly, with any oedema."""

    def __post_init__(self) -> None:
        for name, choices in (("side", SIDES), ("kind", KINDS), ("place", PLACES)):
            if getattr(self, name) not in choices:
                raise DicomCadError(f"A lesion's {name} must be one of: {', '.join(choices)}.")
        if not 3 <= self.diameter_mm <= 80:
            raise DicomCadError("A lesion's diameter must be from 3 to 80 mm.")


class Growth:
    """One lesion in one head, in the coordinates of the anatomy."""

    def __init__(self, lesion: Lesion, random: np.random.Generator, head_scale: float) -> None:
        self._kind, self._radius = lesion.kind, lesion.diameter_mm / 2 / head_scale
        deep, surface = np.array(_LOBES[lesion.place], float)
        outwards = {"meningioma": 0.7, "infarct": 0.6}.get(lesion.kind, 0.0)
        centre = deep + outwards * (surface - deep) + random.uniform(-2, 2, 3)
        self._centre = (centre * (1 if lesion.side == "right" else -1, 1, 1)).tolist()
        self._outline, self._texture = Waves(random, 1.5 * self._radius, 16), Waves(random, 10, 16)

    def push(self, points: Points) -> tuple[Points, Field]:
        """Where the brain at each point was before the lesion grew, and how swollen it is."""
        offsets, reach = self._from_centre(points)
        shift = (0.1 if self._kind == "infarct" else 0.4) * np.exp(-(reach**2) / 2.5)
        x, y, z = (p - shift * offset for p, offset in zip(points, offsets, strict=True))
        return (x, y, z), np.exp(-((reach / 1.5) ** 4))

    def draw(self, canvas: Canvas, points: Points) -> Field:
        """Paints the lesion, and returns how much of each point it covers."""
        reach = self._from_centre(points)[1]
        if reach.min() > 1.8:
            return np.zeros_like(reach)
        outline, texture = self._outline(points), self._texture(points)
        # The skull and the falx confine it.
        outside = np.maximum(canvas.vault + 0.5, 1 - points[0] * float(np.sign(self._centre[0])))

        def ball(share: float, roughness: float, edge: float = 1.2) -> Field:
            return inside(
                np.maximum((reach * (1 + roughness * outline) - share) * self._radius / edge, outside)
            )

        # Oedema spreads through white matter and spares the cortex.
        oedema = ball(1.05, 0.11, 4) * (0.25 * canvas.tissue + 0.75 * canvas.white)
        if self._kind == "infarct":
            cover = ball(1.05, 0.07, 2.5) * canvas.tissue
            canvas.paint("oedema", cover, 1.08 - 0.12 * canvas.white + 0.03 * texture)
            return cover
        if self._kind == "cyst":
            cover = ball(0.95, 0.03)
            canvas.paint("tumour", ball(1.05, 0.03, 3))
            canvas.paint("fluid", cover, 0.95)
            return cover
        canvas.paint("oedema", oedema, 1 + 0.04 * texture)
        if self._kind == "glioma":
            cover = ball(0.75, 0.08, 3)
            canvas.paint("tumour", cover, 1.08 + 0.09 * texture)
            canvas.paint("necrosis", ball(0.42, -0.2, 2), 0.95 + 0.06 * texture)
        elif self._kind == "metastasis":
            cover = ball(0.48, 0.03)
            canvas.paint("grey", cover, 0.95 + 0.08 * texture)
            canvas.paint("necrosis", ball(0.28, -0.12), 0.9 + 0.08 * texture)
        else:
            cover = ball(0.78, 0.02)
            canvas.paint("fluid", cover, 0.85)
            canvas.paint("tumour", ball(0.72, 0.02), 0.98 + 0.06 * texture)
        with_oedema: Field = np.maximum(cover, oedema)
        return with_oedema

    def _from_centre(self, points: Points) -> tuple[list[Field], Field]:
        x, y, z = (p - c for p, c in zip(points, self._centre, strict=True))
        return [x, y, z], length(x, y, z) / self._radius
