"""Turns one labelled case into all that training needs of it."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dicom_cad.anatomy.placement import Brain, halved
from dicom_cad.features.context import tall
from dicom_cad.features.windows import shares_on_grid
from dicom_cad.imaging.head.normalisation import MM_PER_PIXEL
from dicom_cad.imaging.scan import Scan
from dicom_cad.training.regional import views
from dicom_cad.training.regional.drawn_lesions import with_lesion
from dicom_cad.training.regional.drawn_plaques import with_plaques
from dicom_cad.training.regional.real_lesions import Graft, graft_of, rebrightened, with_graft
from dicom_cad.training.regional.views import MASS, PLAQUE, Stack, View
from dicom_cad.triage.cases import Case
from dicom_cad.triage.regional.pixels import Pixels
from dicom_cad.triage.regional.windows import Windows
from dicom_cad.triage.screening import Refusal, screen

_LEAST_BRAIN_CM2 = 4
_WINDOWS = 60, 12
_PIXELS = 130, 30
"""The clear ones and those of a lesion that are taken from each slab of a view."""
_EDGE_PIXELS = 200
_MASS_RADIUS_MM = 9
_WHITE_MATTER = re.compile(r"multiple.sclerosis|white.matter|demyelin|small.vessel|\bms\b", re.IGNORECASE)
_NO_MASS = re.compile(
    rf"{_WHITE_MATTER.pattern}|atroph|alzheimer|huntington|dementia|degenerat|ventricular.enlarge|hydroceph",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Samples:
    """Labelled windows or pixels of one view."""

    features: NDArray[np.float16]
    is_lesion: NDArray[np.bool_]
    voxels: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Edges:
    """Pixels in and around a view's mass, with what is needed to work out the heat at them."""

    windows: Windows
    grey: NDArray[np.uint8]
    inside: NDArray[np.bool_]
    at: NDArray[np.intp]
    samples: Samples


@dataclass(frozen=True, eq=False)
class Lesson:
    """What one view teaches."""

    slab: int
    donor: str | None
    """The patient whose mass was blended in. A fold that tests that patient must not see it."""
    windows: Samples
    pixels: Samples | None
    edges: Edges | None


@dataclass(frozen=True, eq=False)
class Example:
    """A case, and the lessons of its views."""

    abnormal: bool
    is_known: bool
    """False for an abnormal case with no mask, whose lesion could be anywhere."""
    windows: Windows | None
    """Of an abnormal case with no mask, as it is."""
    lessons: list[Lesson]


@dataclass(frozen=True, eq=False)
class _Source:
    brain: Brain
    labels: Stack
    softness: float
    has_skull: bool

    @classmethod
    def of(cls, case: Case) -> Self | None:
        subject, mask = screen(Scan(case.volume)), case.read_mask()
        if isinstance(subject, Refusal):
            return None
        anatomy, head = subject.anatomy, subject.anatomy.head
        labels = _labels(np.zeros_like(head.brain) if mask is None else head.take(mask), case.diagnosis)
        coarseness = 1 / float(np.linalg.norm(head.to_source[0, :, 0]))
        return cls(anatomy.brain, labels, 0.55 * max(coarseness**2 - 1, 0) ** 0.5, head.has_skull)


def graft_from(case: Case) -> Graft | None:
    """The case's outlined mass, to be blended into other heads."""
    source = _Source.of(case)
    return graft_of(source.brain, source.labels, case.patient or case.entry.origin) if source else None


def prepare(case: Case, grafts: Sequence[Graft], seed: int, effort: float) -> Example:
    """`effort` scales the number of views. A case that cannot be judged teaches nothing."""
    volume, abnormal, source = case.volume, bool(case.abnormal), _Source.of(case)
    if source is None:
        return Example(abnormal, True, None, [])
    is_known = not abnormal or bool(source.labels.any() or _NO_MASS.search(case.diagnosis or ""))
    # Seeded by the pixels, so that a case gives the same views wherever it is listed.
    random = np.random.default_rng([seed, zlib.crc32(volume.pixels[:, ::8, ::8].tobytes())])
    trusts_white_matter = not abnormal or (source.labels == PLAQUE).any()
    lessons = [
        _lesson(view, slab, grafts, bool(trusts_white_matter), random)
        for slab, view in _views(source, effort * _views_per_slab(abnormal, is_known, source), random)
    ]
    return Example(abnormal, is_known, None if is_known else _compact(Windows.of(source.brain)), lessons)


def _labels(mask: Stack, diagnosis: str | None) -> Stack:
    """Lesions are plaques if the diagnosis says so, or if most of their area is in small ones."""
    _, _, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8).reshape(-1, mask.shape[-1]))
    areas = np.sort(stats[1:, cv2.CC_STAT_AREA]) * MM_PER_PIXEL**2
    large = areas[areas > np.pi * _MASS_RADIUS_MM**2].sum()
    is_mass = large > 0.4 * areas.sum() and not _WHITE_MATTER.search(diagnosis or "")
    return np.asarray(mask * np.uint8(MASS if is_mass else PLAQUE))


def _views_per_slab(abnormal: bool, is_known: bool, source: _Source) -> float:
    """Healthy heads are scarce and matter most, the sharp ones above all, then heads with a skull."""
    if len(source.labels) == 1:
        return is_known * (8 if source.labels.any() else 1.5 if abnormal else 3)
    per_5_mm = float(np.median(source.brain.thicknesses)) / 5
    if not abnormal:
        return per_5_mm * (1.6 if source.softness > 0.8 else 4)
    if (source.labels == PLAQUE).any() or (is_known and source.has_skull):
        return per_5_mm * 2.5
    return per_5_mm * (0.9 if is_known else 0.5)


def _views(source: _Source, per_slab: float, random: Generator) -> Iterator[tuple[int, View]]:
    areas = source.brain.mask.sum(axis=(1, 2)) * MM_PER_PIXEL**2 / 100
    for slab in np.flatnonzero(areas >= _LEAST_BRAIN_CM2).tolist():
        for _ in range(int(per_slab + random.random())):
            yield slab, views.cut(source.brain, source.labels, slab, source.softness, random)


def _lesson(
    view: View, slab: int, grafts: Sequence[Graft], trusts_white_matter: bool, random: Generator
) -> Lesson:
    # Drawn edges are poor teachers, but a site with few masks has no others.
    donor, edge_share = None, 0.1 if len(grafts) >= 10 else 0.7
    if random.random() < 0.12:
        view = views.aged(view, random)
    if random.random() < 0.25:
        view = views.with_wide_ventricles(view, random)
    if random.random() < 0.25:
        view = views.with_wide_cisterns(view, random)
    if trusts_white_matter and not (view.labels == PLAQUE).any() and random.random() < 0.6:
        view = with_plaques(view, random)
    if np.count_nonzero(view.labels == MASS) > 60 * len(view.labels):
        view, edge_share = rebrightened(view, random) if random.random() < 0.42 else view, 1.0
    elif grafts and random.random() < 0.25:
        graft = grafts[int(random.integers(len(grafts)))]
        view, donor = with_graft(view, graft, random), graft.patient
    elif random.random() < 0.62:
        view = with_lesion(view, random)
    if random.random() < 0.2:
        view = views.loosely_masked(view, random)
    view = views.rescanned(view, random)
    # A lone picture has no neighbours, so some views must do without.
    if len(view.pixels) > 1 and random.random() < 0.3:
        brain, labels = view.brain, view.labels
        parts = [_one(brain, index) for index in range(len(labels))]
        taken = [
            _teach(part, labels[i : i + 1], trusts_white_matter, edge_share, random)
            for i, part in enumerate(parts)
        ]
        windows, pixels, edges = zip(*taken, strict=True)
        return Lesson(slab, donor, joined(windows), pixels[0] and joined(pixels), edges[len(edges) // 2])
    return Lesson(slab, donor, *_teach(view.brain, view.labels, trusts_white_matter, edge_share, random))


def _one(brain: Brain, index: int) -> Brain:
    one = slice(index, index + 1)
    return Brain(brain.pixels[one], brain.inside[one], brain.voxels[one], brain.heights[one], brain.fluid)


def joined(parts: Sequence[Samples]) -> Samples:
    """All their rows."""
    return Samples(
        *(np.concatenate(arrays) for arrays in zip(*(vars(part).values() for part in parts), strict=True))
    )


def _teach(
    brain: Brain, labels: Stack, trusts_white_matter: bool, edge_share: float, random: Generator
) -> tuple[Samples, Samples | None, Edges | None]:
    def chosen(clear: Stack, lesion: Stack, most: tuple[int, int]) -> NDArray[np.intp]:
        pairs = zip((clear, lesion), most, strict=True)
        return np.concatenate(
            [random.permutation(np.flatnonzero(one))[: n * len(labels)] for one, n in pairs]
        )

    pixels = cache(lambda: Pixels(brain))

    def pixel_samples(at: NDArray[np.intp], is_lesion: Stack) -> Samples:
        return Samples(pixels().features(at).astype(np.float16), is_lesion.take(at), brain.voxels.take(at))

    # Edges and specks are neither clear nor a lesion.
    windows = Windows.of(brain)
    masses, others = (
        np.stack([shares_on_grid(one) for one in mask]) for mask in (labels == MASS, labels > MASS)
    )
    clear = (tall(cv2.dilate, masses, np.ones((3, 3), np.uint8)) < 0.15) & (others < 0.6)
    solid = ((masses > 0.65) & (tall(cv2.blur, masses, (3, 3)) > 0.27))[windows.cells]
    rows = chosen(clear[windows.cells], solid, _WINDOWS)
    of_windows = Samples(windows.features[rows].astype(np.float16), solid[rows], windows.voxels[rows])

    mass, plaque = (halved((labels == kind).view(np.uint8) * np.uint8(4)) >= 2 for kind in (MASS, PLAQUE))
    near_mass = tall(cv2.dilate, mass.view(np.uint8), np.ones((15, 15), np.uint8)).view(np.bool_)
    of_pixels = edges = None
    if trusts_white_matter:
        at = pixels().plaque_candidates()
        near = near_mass | tall(cv2.dilate, plaque.view(np.uint8), np.ones((3, 3), np.uint8)).view(np.bool_)
        of_pixels = pixel_samples(at[chosen(~near.take(at), (plaque & ~near_mass).take(at), _PIXELS)], plaque)
    if mass.any() and random.random() < edge_share:
        at = random.permutation(np.flatnonzero(near_mass & brain.inside))[: _EDGE_PIXELS * len(labels)]
        edges = Edges(_compact(windows), brain.half_grey, brain.inside, at, pixel_samples(at, mass))
    return of_windows, of_pixels, edges


def _compact(windows: Windows) -> Windows:
    return replace(windows, features=windows.features.astype(np.float16))
