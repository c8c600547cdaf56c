"""Finds the smooth map from a normalised head to the atlas, by robust Gauss-Newton steps.

SimpleITK's optimisers take several times the budget of the whole analysis for one start, and a partial or
tilted head needs many. Points are taken on the head's own slices, so thick slices are never interpolated.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy import atlas
from dicom_cad.features.windows import fluid_level
from dicom_cad.imaging.cores import each, meanwhile
from dicom_cad.imaging.head.normalisation import MM_PER_PIXEL, Head
from dicom_cad.imaging.head.slices import SIZE

Floats = NDArray[np.float32]
Maps = NDArray[np.float64]
"""(maps, terms, 3)."""

_GRID = 64
_UNIT_MM = 70.0
"""Coordinates are divided by this, so that every coefficient of the map is about a distance in mm."""
_POWERS = np.array(
    sorted((p for p in product(range(4), repeat=3) if sum(p) <= 3), key=lambda p: (sum(p), p[::-1]))
)
"""Of x, y and z in each term: 1, x, y, z, then the quadratic and the cubic ones."""
_IS_FLAT = _POWERS[:, 2] == 0
_TO_PLANE = (_POWERS[:, None, :2] == _POWERS[_IS_FLAT, :2]).all(axis=2)
"""At one height, each term is a multiple of one without z."""
_AFFINE = 4
_POINTS = 4000
_STIFFNESS = 2e-4
_SKULL_MM = 8
_LEAST_AGREEMENT = 0.25
"""Heads that are upside down or back to front stay below it."""
_COARSE_MM, _FINE_MM = 5.5, 2.5
_TABLE_MM = 2 * atlas.MM_PER_VOXEL
_PITCHES = np.radians([-16, -3, 10, 23, 36])
_ATLAS_WIDTH_MM, _ATLAS_MIDDLE_MM = 142, 17
_USUAL_SCALE = 1.08
"""The atlas is larger than most heads."""
_OUTLIER = np.array([0.3, 0.2], np.float32)
"""A difference beyond this, in solidity and in fluid, is a lesion or a fault of the mask, and counts less."""


@dataclass(frozen=True, eq=False)
class Registration:
    """Maps from the head to the atlas. Each is (terms, 3), for `places`."""

    affine: NDArray[np.float64]
    """Fitted to the surface alone, so that a mass cannot drag its middle plane along."""
    bent: NDArray[np.float64]
    """A cubic, which follows the shape of the skull and is too stiff to follow a lesion."""
    heights: NDArray[np.float64]
    """Of each slab above the middle of the head, in mm."""
    likeness: float
    """The correlation of the head's inner detail with the atlas's."""
    overlap: float
    """Dice's, of the head's brain mask and the atlas's envelope."""

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The atlas's mm for each mm of the head, as `head @ matrix`."""
        return self.affine[1:] / _UNIT_MM

    @property
    def is_sound(self) -> bool:
        """Whether the map can be trusted. A close fit of the envelope makes up for detail lost to a mass."""
        scales = np.linalg.svd(self.matrix, compute_uv=False)
        is_shaped = scales.min() > 0.7 and scales.max() < min(1.9, 1.45 * scales.min())
        return bool(is_shaped and self.likeness + 2.5 * (self.overlap - 0.9) > _LEAST_AGREEMENT)

    def voxels(self, size: int) -> NDArray[np.int32]:
        """(slabs, size, size): the flat index in the atlas of each pixel of a grid over the head."""
        weights = self.bent / atlas.MM_PER_VOXEL
        weights[0] -= atlas.CORNER_MM / atlas.MM_PER_VOXEL
        last = np.array(atlas.SHAPE[::-1], np.float32)[:, None] - 1
        strides = np.array([1, atlas.SHAPE[2], atlas.SHAPE[2] * atlas.SHAPE[1]], np.float32)

        def of_slab(height: float) -> NDArray[np.int32]:
            terms = weights.T * (height / _UNIT_MM) ** _POWERS[:, 2] @ _TO_PLANE
            steps = terms.astype(np.float32) @ _plane_terms(size)
            return np.asarray(strides @ np.clip(np.rint(steps, out=steps), 0, last, out=steps), np.int32)

        return np.stack(each(of_slab, self.heights)).reshape(-1, size, size)

    def in_head(self, places: NDArray[Any], bent: bool = False) -> NDArray[np.float64]:
        """For places in the atlas, the mm from the middle of the head."""
        inverse = np.linalg.inv(self.matrix)
        points = np.asarray((places - self.affine[0]) @ inverse)
        for _ in range(2 * bent):
            points += (
                np.clip(places - _terms(points, len(_POWERS)) @ self.bent, -_SKULL_MM, _SKULL_MM) @ inverse
            )
        return points


def register(head: Head) -> Registration:
    """The best map that was found, good or not. The head must have some brain."""
    heights = head.heights - np.average(head.heights, weights=head.areas_cm2)
    # A blank slab may be one that was lost, so it says nothing of where the brain ends.
    sound = (head.areas_cm2 > 0) & ~head.is_damaged
    shown = np.flatnonzero(sound if sound.any() else head.areas_cm2)
    masked, whole = _head_images(head, shown)
    coarse, fine = each(partial(_Points.of, masked, heights[shown]), (_COARSE_MM, _FINE_MM))
    with_skull = meanwhile(lambda: _Points.of(whole, heights[shown], _FINE_MM)) if head.has_skull else None
    near = np.random.default_rng(0).permutation(np.flatnonzero(coarse.values[:, 0] > 0.04))
    coarse, fine = coarse.at(near[:_POINTS]), fine.at(near[:_POINTS])

    starts = _starts(masked[..., 0], heights[shown])
    is_flat = np.ptp(heights[shown]) < 15
    maps = starts[np.argsort(coarse.first(300).costs(starts))[: 12 if is_flat else 3]]
    maps = coarse.first(600).descend(maps, 7)
    maps = fine.first(1000).descend(maps, 4 if is_flat else 2)
    affine = maps[[fine.first(2000).costs(maps).argmin()]]
    closest = fine
    if with_skull:
        # The mask spills into scalp and neck, so the last steps go by the skull itself.
        closest = replace(with_skull().at(near[: 2 * _POINTS]), with_skull=True)
        closest = closest.at(np.flatnonzero(closest.depths_mm(affine) > -_SKULL_MM)[:_POINTS])
    affine = closest.descend(affine, 4)
    bent = closest.descend(np.pad(affine, ((0, 0), (0, len(_POWERS) - _AFFINE), (0, 0))), 4)
    affine = closest.at(np.flatnonzero(closest.depths_mm(bent) < _SKULL_MM)).descend(affine, 3)
    return Registration(affine[0], bent[0], heights, *_agreement(coarse, fine, bent))


@dataclass(frozen=True, eq=False)
class _Points:
    """Points of the blurred head, to be matched with the atlas blurred as much."""

    mm: NDArray[np.float64]
    values: Floats
    blur_mm: float
    with_skull: bool = False

    @classmethod
    def of(cls, images: Floats, heights: NDArray[np.float64], blur_mm: float) -> Self:
        across = np.exp(-0.5 * np.minimum(np.abs(heights[:, None] - heights) / blur_mm, 8) ** 2)
        mixed = (across / across.sum(axis=1, keepdims=True)).astype(np.float32) @ images.reshape(
            len(images), -1
        )
        sigma = blur_mm / (MM_PER_PIXEL * SIZE / _GRID)
        blurred = np.stack([cv2.GaussianBlur(image, (0, 0), sigma) for image in mixed.reshape(images.shape)])
        mm = np.empty((*images.shape[:3], 3))
        mm[..., 0], mm[..., 1], mm[..., 2] = _axis(_GRID), _axis(_GRID)[:, None], heights[:, None, None]
        return cls(mm.reshape(-1, 3), blurred.reshape(-1, 2), blur_mm)

    def at(self, indices: NDArray[np.intp] | slice) -> Self:
        return replace(self, mm=self.mm[indices], values=self.values[indices])

    def first(self, count: int) -> Self:
        return self.at(slice(count))

    @cached_property
    def terms(self) -> Floats:
        return _terms(self.mm, len(_POWERS))

    def places(self, maps: Maps) -> Floats:
        return np.asarray(self.terms[:, : maps.shape[1]] @ maps.astype(np.float32))

    def depths_mm(self, maps: Maps) -> Floats:
        return atlas.depth_mm(atlas.load_atlas().depth.take(atlas.voxel_indices(self.places(maps)[0])))

    def look_up(self, maps: Maps) -> tuple[Floats, Floats]:
        """For each map and point, the atlas's two channels and their gradients."""
        table = _table(self.blur_mm, self.with_skull)
        steps = (self.places(maps) - atlas.CORNER_MM) / np.float32(_TABLE_MM)
        nearest = np.rint(steps)
        x, y, z = np.moveaxis(nearest.astype(np.intp), -1, 0)
        found = table.reshape(-1, 2, 4).take(
            np.ravel_multi_index((z, y, x), table.shape[:3], mode="clip"), axis=0
        )
        rest = (steps - nearest) * np.float32(_TABLE_MM)
        values = found[..., 0] + sum(found[..., axis + 1] * rest[..., axis, None] for axis in range(3))
        return values, found[..., 1:]

    def costs(self, maps: Maps) -> Floats:
        differences = (self.look_up(maps)[0] - self.values) / _OUTLIER
        return np.asarray(np.log1p(differences**2).mean(axis=(1, 2)))

    def descend(self, maps: Maps, steps: int) -> Maps:
        """Improves several maps at once."""
        count = maps.shape[1]
        terms = np.ascontiguousarray(self.terms[:, :count].T)[:, None, None]
        stiffness = np.repeat([0, *[_STIFFNESS] * (count - 1)], 3)
        for _ in range(steps):
            found, gradients = self.look_up(maps)
            differences = (found - self.values) / _OUTLIER
            roots = 1 / np.sqrt((1 + differences**2) * len(self.values))
            weighted = np.ascontiguousarray((gradients * (roots / _OUTLIER)[..., None]).transpose(0, 3, 2, 1))
            jacobian = (terms * weighted[:, None]).reshape(len(maps), 3 * count, -1)
            errors = (differences * roots).transpose(0, 2, 1).reshape(len(maps), -1, 1)
            strain = (maps - _nearest_similarity(maps)).reshape(len(maps), -1, 1)
            hessian = jacobian @ jacobian.transpose(0, 2, 1) + np.diag(stiffness + _STIFFNESS / 10)
            step = np.linalg.solve(hessian, jacobian @ errors + stiffness[:, None] * strain)
            # Reweighted steps fall short, so each is lengthened.
            maps = maps - 1.4 * step.reshape(maps.shape)
        return maps


def _agreement(coarse: _Points, fine: _Points, maps: Maps) -> tuple[float, float]:
    """Likeness and overlap. Detail is what the coarser blur takes away, capped against lesions."""
    rough, found = coarse.look_up(maps)[0][0], fine.look_up(maps)[0][0]
    inner = rough[:, 0] > 0.8
    detail, expected = (
        np.tanh((sharp - smooth)[inner, 1] * 12)
        for sharp, smooth in ((fine.values, coarse.values), (found, rough))
    )
    likeness = detail @ expected / (np.linalg.norm(detail) * np.linalg.norm(expected) + 1e-9)
    overlap = 2 * np.minimum(fine.values, found)[:, 0].sum() / ((fine.values + found)[:, 0].sum() + 1e-9)
    return float(likeness), float(overlap)


def _axis(size: int) -> NDArray[np.float64]:
    return np.asarray((np.arange(size) - (size - 1) / 2) * MM_PER_PIXEL * SIZE / size)


def _terms(points: NDArray[Any], count: int) -> Floats:
    scaled = np.asarray(points.T / _UNIT_MM, np.float32)
    x, y, z = np.stack([np.ones_like(scaled), scaled, scaled * scaled, scaled * scaled * scaled], axis=1)
    powers = _POWERS[:count]
    return np.ascontiguousarray((x[powers[:, 0]] * y[powers[:, 1]] * z[powers[:, 2]]).T)


@cache
def _plane_terms(size: int) -> Floats:
    y, x = np.meshgrid(_axis(size), _axis(size), indexing="ij")
    terms = _terms(np.stack([x, y, x], axis=-1).reshape(-1, 3), len(_POWERS))
    return np.ascontiguousarray(terms.T[_IS_FLAT])


def _channels(tissue: NDArray[Any], fluid: float) -> list[Floats]:
    """How solid each pixel is, which no bright lesion changes, and how much it stands out as fluid."""
    return [np.minimum(tissue / 0.7, 1), np.clip((tissue - 0.85) / (fluid - 0.85), 0, 1)]


def _head_images(head: Head, slabs: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """(slabs, grid, grid, 2 channels): of what the brain mask holds, and of the whole head."""
    fluid = fluid_level(head.pixels, head.brain)
    masked, whole = np.empty((2, len(slabs), _GRID, _GRID, 2), np.float32)

    def fill(index: int, slab: int) -> None:
        half = np.maximum(cv2.resize(head.pixels[slab], (2 * _GRID,) * 2), 0)
        channels = cv2.merge(_channels(half, fluid))
        whole[index] = cv2.resize(channels, (_GRID,) * 2)
        masked[index] = cv2.resize(
            cv2.copyTo(channels, head.brain[slab, ::2, ::2].astype(np.uint8)), (_GRID,) * 2
        )

    each(fill, range(len(slabs)), slabs)
    return masked, whole


@cache
def _table(blur_mm: float, with_skull: bool) -> Floats:
    """(z, y, x, 2 channels, 4): the blurred atlas, with its gradient along x, y and z."""
    maps = atlas.load_atlas()
    tissue = maps.t2 / np.float32(atlas.TISSUE_LEVEL)
    if not with_skull:
        tissue *= np.clip(atlas.depth_mm(maps.depth) / 2 + 1, 0, 1)
    channels = []
    for channel in _channels(tissue, 2.0):
        for count in atlas.SHAPE:
            offsets = (
                (np.arange(float(count))[:, None] - np.arange(0.0, count, 2)) * atlas.MM_PER_VOXEL / blur_mm
            )
            weights = np.exp(-0.5 * np.minimum(np.abs(offsets), 6) ** 2).astype(np.float32)
            channel = np.tensordot(channel, weights / weights.sum(axis=0), (0, 0))
        channels.append(np.stack([channel, *np.gradient(channel, _TABLE_MM)[::-1]], axis=-1))
    return np.stack(channels, axis=-2, dtype=np.float32)


def _starts(solid: Floats, heights: NDArray[np.float64]) -> Maps:
    """Affine maps that put the head at every height of the atlas, nodded by several angles."""
    scale = _USUAL_SCALE
    if np.ptp(heights) > 70:
        widths = np.count_nonzero(solid > 0.5, axis=2).max(axis=1) * MM_PER_PIXEL * SIZE / _GRID
        scale = float(np.clip(_ATLAS_WIDTH_MM / max(np.quantile(widths, 0.9), 1), 0.9, 1.45))
    middle = np.average(_axis(_GRID), weights=solid.sum(axis=(0, 2)) + 1e-9) * scale
    starts = []
    for pitch, height in product(_PITCHES, range(-52, 70, 8)):
        cos, sin = np.cos(pitch), np.sin(pitch)
        turn = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
        # Low slices hold only the cerebellum, which lies further back.
        back = _ATLAS_MIDDLE_MM + max(-15 - height, 0) * 0.8
        starts.append(np.vstack([[0, back, height] - middle * turn[1], turn * scale * _UNIT_MM]))
    return np.array(starts)


def _nearest_similarity(maps: Maps) -> Maps:
    """Each map without its stretch, shear and bend."""
    left, scales, right = np.linalg.svd(maps[:, 1:_AFFINE])
    similar = np.zeros_like(maps)
    similar[:, 0] = maps[:, 0]
    similar[:, 1:_AFFINE] = left @ right * scales.mean(axis=1)[:, None, None]
    return similar
