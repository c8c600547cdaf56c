"""A head made of simple shapes, painted on any plane.

Coordinates are those of brain atlases: mm from the anterior commissure, x to the patient's right, y to
the front, z upwards. No scan or atlas data is used.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dicom_cad.simulator.shapes import (
    FAR,
    Field,
    Points,
    Waves,
    blend,
    ellipsoid,
    in_plane,
    inside,
    length,
    tube,
)

# Signal in T2, FLAIR and T1, with white matter in T2 as 1.
_SIGNALS = {
    "bone": (0.10, 0.10, 0.10),
    "marrow": (0.95, 0.80, 1.30),
    "fat": (2.00, 1.70, 2.30),
    "muscle": (0.42, 0.60, 0.75),
    "skin": (0.70, 0.80, 0.90),
    "mucosa": (1.50, 1.30, 0.85),
    "fluid": (3.10, 0.15, 0.28),
    "grey": (1.30, 1.25, 0.95),
    "white": (1.00, 1.00, 1.35),
    "nucleus": (1.15, 1.12, 1.10),
    "thalamus": (0.92, 1.06, 1.18),
    "iron": (0.82, 0.85, 1.22),
    "oedema": (2.15, 2.00, 0.85),
    "tumour": (1.80, 1.65, 0.75),
    "necrosis": (2.85, 1.20, 0.45),
}
CONTRASTS = {
    name: {tissue: signals[i] for tissue, signals in _SIGNALS.items()}
    for i, name in enumerate(("t2", "flair", "t1"))
}

_CORTEX_MM = 3.4
_CORE = (0.0, -18.0, 10.0)
_RIM_MM = 1.6


@dataclass
class Canvas:
    """One plane as it is being painted."""

    signals: Mapping[str, float]
    image: Field
    vault: Field
    """Distance from the inside of the skull."""
    tissue: Field
    """How much of each point is brain."""
    white: Field

    def paint(self, tissue: str, cover: Field, gain: Field | float = 1.0) -> None:
        self.image += cover * (self.signals[tissue] * gain - self.image)


def _to_sulcus(folds: Field) -> Field:
    """The distance to where the field is zero. A sulcus that grazes the plane shows as cortex only."""
    distance: Field = np.minimum(np.abs(in_plane(folds)), np.abs(folds) / 0.2 + 1.3)
    return distance


class Anatomy:
    """One individual: the seed sets the folds, the ventricles' size and the asymmetries."""

    def __init__(self, random: np.random.Generator) -> None:
        self._ventricles = float(random.uniform(0.2, 1.0))
        self._sulcus = float(random.uniform(0.3, 0.55))
        self._sway = [Waves(random, 70, 4) for _ in range(2)]
        self._ripple, self._mottle = Waves(random, 22), Waves(random, 12, 16)
        # The zero set of such a field winds as sulci do.
        self._folds, self._medial_folds = Waves(random, 24, 32), Waves(random, 26, 12)

    def draw(self, points: Points, pushed: Points, swelling: Field | float, contrast: str) -> Canvas:
        """The skull is drawn at `points` and the brain at `pushed`. Swelling, 0 to 1, closes the sulci."""
        x, y, z = points
        ripple, mottle = self._ripple(points), self._mottle(points)
        half = (np.abs(x), y, z)
        cerebrum = blend(
            blend(ellipsoid(half, (0, -22, 17), (69, 84, 62)), ellipsoid(half, (0, 20, 15), (56, 50, 48)), 8),
            ellipsoid(half, (43, -14, -18), (23, 42, 26)),
            8,
        )
        # The floor of the skull: high over the orbits, low under the temporal lobes, then the tentorium.
        floor = np.interp(y, (-105, -60, -35, -10, 10, 30, 70), (-16, -18, -28, -44, -42, -22, -14))
        sella = -21 - (half[0] - 10 - (y + 8).clip(0) ** 2 / 70).clip(0) ** 2 / 9
        cerebrum = -blend(-cerebrum, z - np.maximum(floor.astype(np.float32), sella), 6)
        hindbrain = blend(
            ellipsoid(half, (20, -60, -38), (33, 29, 21)), ellipsoid(half, (0, -52, -27), (16, 17, 18)), 8
        )
        stem = tube(half, [(0, -20, 0, 14), (0, -23, -16, 11), (0, -26, -32, 13.5), (0, -37, -52, 8)])
        stem = np.minimum(stem, tube(half, [(0, -37, -52, 8), (0, -44, -75, 5), (0, -46, -130, 4.5)]))
        vault = blend(blend(cerebrum, hindbrain, 2), stem - 1.5, 3) - _RIM_MM

        empty = np.zeros_like(x)
        canvas = Canvas(CONTRASTS[contrast], empty.copy(), vault, empty, empty)
        self._draw_face_and_skull(canvas, half, ripple, mottle)
        canvas.paint("fluid", inside(vault), 0.85)
        if vault.min() < 0:
            x, y, z = pushed
            swayed = (x + 0.5 * self._sway[0](points), y + 1.3 * self._sway[1](points), z + 0.7 * ripple)
            self._draw_brain(canvas, swayed, (cerebrum, hindbrain, stem), ripple, mottle, swelling)
        return canvas

    def _draw_face_and_skull(self, canvas: Canvas, half: Points, ripple: Field, mottle: Field) -> None:
        x, y, z = half
        vault = canvas.vault
        face = blend(
            ellipsoid(half, (0, 10, -48), (68, 68, 62)), ellipsoid(half, (0, -42, -70), (64, 60, 70)), 12
        )
        face = blend(face, ellipsoid(half, (0, 76, -52), (9, 18, 24)), 8)
        skin = blend(vault - 12.5, face, 10) + 0.12 * ripple
        skin = np.minimum(skin, ellipsoid(half, (75, -26, -36), (5, 13, 22)))
        canvas.paint("skin", inside(skin))
        canvas.paint("fat", inside(skin + 1.6), 0.92 + 0.08 * mottle)
        canvas.paint("muscle", inside(skin + 5.2 + 0.4 * ripple), 1 + 0.12 * mottle)
        if z.min() < 0:
            fat_planes = (
                inside(np.abs(ripple + 0.35 * mottle) - 0.16, 0.35) * inside(skin + 8) * inside(z + 30, 14)
            )
            canvas.paint("fat", 0.6 * fat_planes)
            canvas.paint("bone", inside(ellipsoid(half, (48, -24, -42), (22, 10, 13)), 2))
            canvas.paint("bone", inside(ellipsoid(half, (25, 44, -60), (14, 18, 15))), 0.3)
            nose = ellipsoid(half, (0, 42, -48), (11, 44, 27))
            canvas.paint("bone", inside(nose), 0.3)
            canvas.paint("mucosa", inside(nose) * inside(np.abs(np.sin(0.5 * x + 0.6 * ripple)) - 0.45, 0.5))
            orbit = tube(half, [(17, 22, -30, 3), (32, 55, -35, 16)])
            canvas.paint("bone", inside(orbit - 2.5) * inside(y - 56))
            canvas.paint("fat", inside(orbit), 0.72 + 0.1 * mottle)
            canvas.paint("muscle", 0.8 * inside(np.abs(orbit + 3.2) - 1.3) * inside(y - 50, 6))
            canvas.paint("muscle", inside(tube(half, [(15, 20, -30, 2), (31, 50, -35, 2.2)])), 1.6)
            eye = ellipsoid(half, (32, 56, -35), (12.5, 12.5, 12.5))
            canvas.paint("muscle", inside(eye - 1))
            canvas.paint("fluid", inside(eye))
            canvas.paint("muscle", inside(ellipsoid(half, (32, 64, -35), (4.5, 2, 4.5))))
        canvas.paint("bone", inside(vault - 6.5))
        canvas.paint("marrow", inside(np.abs(vault - 3.7) - 1.0 - 0.25 * ripple, 1.4), 0.9 + 0.15 * mottle)

    def _draw_brain(
        self,
        canvas: Canvas,
        points: Points,
        parts: tuple[Field, Field, Field],
        ripple: Field,
        mottle: Field,
        swelling: Field | float,
    ) -> None:
        # What is left of the vault after a rim of fluid.
        cerebrum, hindbrain = (in_plane(part - _RIM_MM).clip(-40, 40) + 1.1 for part in parts[:2])
        stem = parts[2]
        half = x, y, z = np.abs(points[0]), points[1], points[2]
        # Distance inwards from the nearest fluid: the cortex is its first few millimetres.
        pial = self._cerebral_surface(points, cerebrum, -parts[0], ripple) + 1.2 * swelling
        pial = np.minimum(pial, swelling - cerebrum)
        cisterns = blend(
            stem - 1.4 + 0.4 * ripple, ellipsoid(half, (0, -3, -18), (7, 7, 7)) + 0.7 * ripple, 5
        )
        for hollow in (hindbrain - 0.5, np.where(z < -9, cisterns, FAR)):
            pial = np.minimum(pial, hollow)
        tissue, white = inside(-pial, 1.2), inside(_CORTEX_MM + 0.25 * ripple - pial, 2.0)
        grain = 1 + 0.025 * mottle + 0.015 * ripple
        canvas.paint("grey", tissue, grain)
        canvas.paint("white", white, grain)

        if z.min() < 0:
            peduncle = tube(half, [(6, -29, -33, 8), (16, -48, -34, 10), (20, -60, -35, 9)])
            rings = length(0.6 * x, y + 36, 1.5 * (z + 34)) + 1.1 * ripple
            folia = np.sin(1.1 * rings)
            canvas.paint("grey", inside(hindbrain), grain * (0.85 + 0.07 * folia))
            canvas.paint(
                "white", inside(peduncle + 2 * folia, 7) * inside(np.minimum(hindbrain, stem)), grain
            )
            # Fissures between the lobules, beside the vermis, and between the tonsils.
            fissures = (
                np.abs(np.sin(0.36 * rings)) / 0.36 + 0.35 * (1 + ripple).clip(0) + (3 - peduncle).clip(0)
            )
            beside = np.abs(x - (z + 44).clip(0, 10) * 0.6) + (y + 50).clip(0) * (z > -42) + (z + 24).clip(0)
            clefts = (
                inside(np.minimum(fissures - 0.45, beside - 0.5), 1.2) * inside(hindbrain) * inside(-stem)
            )
            canvas.paint("fluid", 0.7 * clefts)
            canvas.paint("white", inside(stem) * inside(z + 2, 6), grain * 0.88)
            canvas.paint("iron", inside(ellipsoid(half, (6, -20, -9), (4, 5, 5)), 3))
            canvas.paint(
                "bone", inside(tube(half, [(0, -7, -16, 1.6), (0, -9, -34, 1.6), (2, -26, -56, 1.4)]))
            )
            tissue = np.maximum(tissue, inside(np.minimum(hindbrain, stem)))
        if z.min() < 45:
            for nucleus, centre, radii in (
                ("thalamus", (12, -19, 7), (10, 15, 10)),
                ("nucleus", (26, 1, 2), (6.5, 16, 12)),
                ("iron", (19, -3, 0), (4, 8, 6)),
            ):
                canvas.paint(nucleus, inside(ellipsoid(half, centre, radii), 2.5) * tissue, grain)
            caudate = tube(half, [(12, 13, 2, 6), (13, 9, 12, 5.5), (16, -12, 22, 2.5)])
            canvas.paint("nucleus", inside(caudate, 2), grain * 1.06)
            ventricles = self._ventricular_system(half)
            canvas.paint("fluid", inside(ventricles, 1.4))
            plexus = tube(half, [(14, -24, 19, 1), (26, -39, 10, 2.6)])
            canvas.paint("grey", 0.6 * inside(plexus + 0.7 * mottle, 2))
            tissue = tissue * inside(-ventricles)
        sinus = length(x, np.minimum(canvas.vault + 2, 0)) - 3
        canvas.paint(
            "bone",
            inside(sinus) * inside(canvas.vault) * inside(-z - 5) * inside(np.minimum(y + 50, 55 - z), 20),
        )
        canvas.tissue, canvas.white = tissue, white * tissue

    def _cerebral_surface(self, points: Points, cerebrum: Field, true_depth: Field, ripple: Field) -> Field:
        x, y, z = points
        lateral = np.abs(x)
        # Sampling the field nearer the surface than the point lies makes the sulci run inwards.
        a, b, c = (x - _CORE[0]) / 68, (y - _CORE[1]) / 84, (z - _CORE[2]) / 68
        outwards = np.maximum(length(a, b, c), 0.3) ** -0.7
        fold = _to_sulcus(self._folds((68 * a * outwards, 84 * b * outwards, 52 * c * outwards)))
        # Sulci are deep from the convexity, and shallow from the base.
        past_end = np.minimum(-cerebrum - 19, true_depth - (8 + 12 * inside(20 - z, 20))) - 3 * ripple
        width = self._sulcus * (1.2 - true_depth / 22).clip(0.2, 1.2) + 0.22 * ripple
        # They widen towards the vertex.
        width = width + 0.5 * inside(58 - z, 20)
        surface = blend(-cerebrum, length(fold, past_end.clip(0)) - width, 2.5)

        # The hemispheres part everywhere but around the corpus callosum and the deep nuclei.
        joined = length((y + 6) / 36, (z - 6) / 24) * 30 - 30
        medial_fold = _to_sulcus(self._medial_folds((0.6 * x + 4 * np.tanh(x), y, z)))
        medial = length(medial_fold, (lateral - 7 - 2 * ripple).clip(0)) - 0.5 * self._sulcus
        fissure = blend(lateral - 0.5 - 1.1 * inside(52 - z, 24), medial, 1.5)
        surface = np.minimum(surface, np.maximum(fissure, -joined))

        # The lateral fissure, which opens out over the insula.
        span = (length((y + 4) / 25, (z - 1) / 17) - 1).clip(0) * 18
        insula = length(lateral - 41 + (y + 8) ** 2 / 170 + 1.2 * ripple, span) - 0.7
        beyond = (40 - lateral).clip(0) + (np.abs(y + 3) - 28).clip(0)
        opening = length(y + 1.7 * z - 3 + 1.5 * ripple, beyond) - 0.6
        folded: Field = np.minimum(surface, np.minimum(insula, opening))
        return folded

    def _ventricular_system(self, half: Points) -> Field:
        x, y, z = half
        horn = [(14, 26, 9, 1.6), (4, 17, 10, 3.4), (3, 4, 12, 3.2)]
        body = [(4, 14, 15, 3.4), (4, -4, 19, 4), (8, -20, 21, 4.2), (19, -36, 18, 4.2), (27, -44, 9, 4.2)]
        # The lateral ventricles are taller than they are wide.
        tall = (x, y, z - 0.4 * (z - 15).clip(-10, 10))
        lateral = np.minimum(tube(tall, horn), tube(tall, [*body, (26, -62, 7, 0.6)])) - self._ventricles
        temporal = tube(half, [(28, -44, 6, 3.4), (34, -28, -7, 1.0), (30, -10, -20, 0.8)])
        ventricles: Field = np.maximum(np.minimum(lateral, temporal), 0.6 - x)
        # The fissure behind the thalamus.
        ventricles = np.minimum(
            ventricles, tube(half, [(0, -34, 9, 3), (12, -37, 9, 1.8), (24, -38, 10, 1.2)])
        )
        # The third and fourth ventricles, and the cisterns above the third and behind the midbrain.
        for centre, radii in (
            ((0, -12, 2), (1.5, 15, 12)),
            ((0, -20, 15.5), (3.6, 20, 4.5)),
            ((0, -44, -32), (7, 4, 10)),
            ((0, -36, 0), (6, 3.5, 9)),
        ):
            ventricles = np.minimum(ventricles, ellipsoid(half, centre, radii))
        return ventricles
