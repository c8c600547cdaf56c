"""Turns the detectors' maps into findings, outlined on the source images, with their place and size."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_cad.anatomy import atlas
from dicom_cad.anatomy.measures import Fluid
from dicom_cad.anatomy.placement import HALF, MM_PER_HALF_PIXEL, Brain
from dicom_cad.features.windows import GRID, Floats
from dicom_cad.imaging.head.normalisation import MM_PER_PIXEL, Head
from dicom_cad.imaging.head.slices import SIZE, compose
from dicom_cad.triage.assessment import FindingKind, HeatMap, Outline, Region, Side
from dicom_cad.triage.regional.windows import enlarged
from dicom_cad.triage.screening import Subject

MOST_MASSES = 8
MOST_PLAQUES = 200
_EDGE = 0.5
_SURE_PLAQUE = 0.92
_LEAST_MASS_SHARE = 0.03
"""Of the largest mass's volume. Smaller pieces are its crumbs."""
_CELL = SIZE // GRID
_GRID_TO_HEAD = np.array([[_CELL, 0, (_CELL - 1) / 2], [0, _CELL, (_CELL - 1) / 2]])


def heat_map(heat: Floats, head: Head) -> HeatMap:
    """The map of each slab, for each of its source slices."""
    to_source = np.stack([compose(affine, _GRID_TO_HEAD) for affine in head.to_source])
    return HeatMap(heat[head.slab_indices], to_source[head.slab_indices])


def masses(
    subject: Subject, shares: Floats, lasting: Floats, probability_of: Callable[[float], float], least: float
) -> list[Region]:
    """The parts of a map of pixels whose own heat gives at least this probability, and always the hottest."""
    warmth, brain = enlarged(lasting), subject.anatomy.brain
    if not (shares > _EDGE)[warmth > 0.8 * warmth.max()].any():
        # No edge was found, so the heat has to stand for it.
        shares = np.maximum(shares, warmth * brain.inside * 0.7 / max(float(warmth.max()), 1e-6))
    labels, count = _parts(shares)
    found = labels > 0
    peaks, sizes = np.zeros(count + 1, np.float32), np.bincount(labels[found], minlength=count + 1)
    np.maximum.at(peaks, labels[found], warmth[found])
    if not count:
        return []
    # Enlarging has flattened the peaks.
    peaks *= lasting.max() / peaks.max()
    ranked = np.argsort(-peaks[1:], kind="stable")[:MOST_MASSES] + 1
    kept = [label for label in ranked[1:] if probability_of(float(peaks[label])) >= least]
    kept = sorted([ranked[0], *kept], key=lambda label: -sizes[label])
    regions = []
    for label in kept:
        if sizes[label] >= _LEAST_MASS_SHARE * sizes[kept[0]]:
            own = labels == label
            region = _outlined(subject, shares * (own | ~found), own, probability_of(float(peaks[label])))
            if thickness := _crescent_mm(own, brain):
                region = replace(region, kind=FindingKind.COLLECTION, thickness_mm=round(thickness, 1))
            regions.append(region)
    return regions


def white_matter(subject: Subject, plaques: Floats, probability: float) -> list[Region]:
    """All the plaques as one finding, or none if no plaque is sure enough to outline."""
    labels, count = _parts(plaques)
    sure = np.bincount(labels[plaques > _SURE_PLAQUE], minlength=count + 1)
    is_kept = np.zeros(count + 1, np.bool_)
    is_kept[np.argsort(-sure, kind="stable")[:MOST_PLAQUES]] = True
    is_kept &= sure > 0
    if not is_kept.any():
        return []
    own = is_kept[labels]
    region = _outlined(subject, plaques * (own | (labels == 0)), own, probability)
    return [replace(region, kind=FindingKind.WHITE_MATTER, lesion_count=int(is_kept.sum()))]


def ventricles(subject: Subject, fluid: Fluid, probability: float) -> Region:
    """Large ventricles, as a measure with no outline."""
    region = _measured(subject, fluid.ventricles, probability)
    return replace(region, kind=FindingKind.VENTRICLES, location="lateral ventricle")


def atrophy(subject: Subject, fluid: Fluid, probability: float) -> Region:
    """Wide sulci, as a measure with no outline."""
    return replace(_measured(subject, fluid.sulci, probability), kind=FindingKind.ATROPHY)


def _parts(shares: Floats) -> tuple[NDArray[np.int32], int]:
    """Labels what passes the edge, as `scipy.ndimage.label` does with 18 neighbours.

    Loading that would take as long as the whole analysis.
    """
    found = np.pad(shares > _EDGE, 1)
    count, flat = cv2.connectedComponents(found.reshape(-1, found.shape[-1]).view(np.uint8))
    labels, at, (_, rows, columns) = np.asarray(flat, np.int32), np.flatnonzero(found), found.shape
    above = labels.take(at + rows * columns + np.array([[0], [-1], [1], [-columns], [columns]]))
    pairs = np.stack([np.broadcast_to(labels.take(at), above.shape), above])[:, above > 0]
    lowest = np.arange(count)
    while (lowest[pairs[0]] != lowest[pairs[1]]).any():
        np.minimum.at(lowest, pairs.ravel(), lowest[pairs[::-1].ravel()])
    kept, numbers = np.unique(lowest, return_inverse=True)
    labels.put(at, numbers[labels.take(at)])
    return labels.reshape(found.shape)[1:-1, 1:-1, 1:-1], len(kept) - 1


def _measured(subject: Subject, shares: NDArray[Any], probability: float) -> Region:
    """A finding with its place, its volume and its best slice."""
    head, brain = subject.anatomy.head, subject.anatomy.brain
    at = np.flatnonzero(shares)
    voxels, weights = brain.voxels.take(at), shares.take(at).astype(np.float64)
    places = atlas.voxel_places(voxels)
    on_right = np.average(places[:, 0] < 0, weights=weights)
    side = Side.RIGHT if on_right > 0.67 else Side.LEFT if on_right < 0.33 else Side.MIDLINE
    key = int(shares.sum(axis=(1, 2)).argmax())
    return Region(
        side if subject.volume.has_sides else None,
        float(probability),
        _diameter(np.argwhere(shares[key] >= shares[key].max() / 2) * 2),
        int(head.slice_indices[key]),
        (),
        location=atlas.location(voxels, weights),
        volume_ml=None if head.is_picture else round(brain.millilitres(shares), 2),
        centre_mm=tuple(np.average(places, 0, weights).round(1).tolist()),
    )


def _outlined(subject: Subject, shares: Floats, own: NDArray[np.bool_], probability: float) -> Region:
    """`shares` passes the edge within `own` alone. The volume is that within the outlines."""
    head, brain = subject.anatomy.head, subject.anatomy.brain
    outlines, diameters, areas = [], [], np.zeros(len(own))
    for slab in np.flatnonzero(own.any(axis=(1, 2))).tolist():
        for contour in _contours(shares[slab]):
            diameters.append(_diameter(contour))
            areas[slab] += cv2.contourArea(contour) * MM_PER_PIXEL**2
            # From the centre of a pixel to DICOM's coordinates, which count from its corner.
            in_source = contour @ head.to_source[slab, :, :2].T + head.to_source[slab, :, 2] + 0.5
            in_source = np.clip(in_source, 0, head.source_shape[::-1]).round(2)
            points = tuple((column, row) for column, row in in_source.tolist())
            outlines += [Outline(index, points) for index in head.slabs[slab]]
    volume = None if head.is_picture else round(float(areas @ brain.thicknesses) / 1000, 2)
    region = _measured(subject, own, probability)
    return replace(region, size_mm=max(diameters), outlines=tuple(outlines), volume_ml=volume)


def _contours(shares: Floats) -> list[Floats]:
    """Polygons on the head's grid, around every pixel that passes the edge."""
    zoom = 4
    left, top, width, height = cv2.boundingRect((shares > _EDGE).view(np.uint8))
    box = np.pad(shares, 2)[top : top + height + 4, left : left + width + 4]
    # A lone pixel would shrink to nothing between its neighbours.
    box = np.where(box > _EDGE, np.maximum(box, 0.85), box)
    fine = cv2.resize(box, None, fx=zoom, fy=zoom) > _EDGE - 0.05
    found, _ = cv2.findContours(fine.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    polygons = (cv2.approxPolyDP(one, min(1.5, cv2.arcLength(one, True) / 40), closed=True) for one in found)
    corner = np.array([left - 2, top - 2])
    return [
        (((polygon[:, 0] + 0.5) / zoom + corner) * (SIZE / HALF) - 0.5).astype(np.float32)
        for polygon in polygons
        if len(polygon) > 2
    ]


def _diameter(points: NDArray[Any]) -> float:
    hull = cv2.convexHull(points.astype(np.float32))[:, 0]
    return round(float(np.linalg.norm(hull[:, None] - hull, axis=2).max()) * MM_PER_PIXEL, 1)


def _crescent_mm(own: NDArray[np.bool_], brain: Brain) -> float | None:
    """The greatest thickness of a lesion that lies along the skull as a collection does, or else None."""
    areas = own.sum(axis=(1, 2))
    thicknesses, lengths = [], []
    for slab in np.flatnonzero(areas >= 0.5 * areas.max()):
        depths = cv2.distanceTransform(brain.inside[slab].view(np.uint8), cv2.DIST_L2, 5)[own[slab]]
        thicknesses.append(np.quantile(depths, 0.98) * MM_PER_HALF_PIXEL)
        lengths.append(np.count_nonzero((depths > 1.5) & (depths <= 3.5)) / 2 * MM_PER_HALF_PIXEL)
    thickness, length = np.median(thicknesses), np.median(lengths)
    return float(np.quantile(thicknesses, 0.75)) if length > max(3.5 * thickness, 45) else None
