"""From the frames of a series to one ordered stack of slices, by geometry alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.series.dicom_object import DicomObject, Frame
from dicom_cad.imaging.series.selection import MIN_T2_ECHO_MS
from dicom_cad.imaging.volume import USUAL_THICKNESS_MM, Volume

_BEST_ECHO_MS = 100.0
_SAME_PLACE_MM = 0.05


class Slice(NamedTuple):
    """A frame, with the object that holds it."""

    owner: DicomObject
    frame: Frame

    @property
    def stored(self) -> NDArray[Any] | None:
        """Its values before the rescale, if they were decoded."""
        return None if self.owner.pixels is None else self.owner.pixels[self.frame.index]


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices, and what had to be left out to make them one stack."""

    slices: list[Slice]
    """From the feet upwards, one for each position."""
    heights: NDArray[np.float64]
    doubts: list[str]


def long_echo(slices: Sequence[Slice]) -> list[Slice]:
    """The slices of the echo that is best for T2, best first. Empty if there are only short echoes."""
    echoes = {s.frame.echo_time for s in slices if s.frame.echo_time}
    long = [echo for echo in echoes if echo >= MIN_T2_ECHO_MS]
    if not long:
        return _last_echo([s for s in slices if s.frame.echo_time is None])
    best = min(long, key=lambda echo: (abs(echo - _BEST_ECHO_MS), -echo))
    # The echo time of a single shot varies a little from slice to slice.
    near = [s for s in slices if abs((s.frame.echo_time or best) - best) <= 0.15 * best]
    if len({s.frame.echo_time for s in near}) == 1:
        return _last_echo(near)
    return sorted(near, key=lambda s: abs((s.frame.echo_time or 0) - best))


def _last_echo(slices: list[Slice]) -> list[Slice]:
    """Where their times do not tell two echoes apart, their numbers do, or else their pixels."""
    last = max((s.frame.echo_number for s in slices), default=0)
    latest = [s for s in slices if s.frame.echo_number == last]
    places = {s.frame.position for s in latest}
    if any(s.frame.position in places for s in slices if s.frame.echo_number < last):
        return latest
    if len(places) < len(latest) and slices[0].frame.echo_time is None:
        return sorted(slices, key=_contrast, reverse=True)
    return slices


def _contrast(piece: Slice) -> float:
    """How far the brightest parts stand above tissue, which on T2 is further than on proton density."""
    if piece.stored is None:
        return 0.0
    sample = piece.stored[::2, ::2]
    head = sample[sample > max(sample.mean(), 0) / 2]
    return float(np.quantile(head, 0.97) / np.median(head)) if head.size else 0.0


def build_stack(slices: Sequence[Slice]) -> Stack:
    """The largest set of parallel slices, in order, with one for each position.

    Of two at one position, the earlier in `slices` is kept, unless only the later has pixels.
    """
    groups: list[list[Slice]] = []
    for candidate in slices:
        for group in groups:
            if _same_grid(group[0].frame, candidate.frame):
                group.append(candidate)
                break
        else:
            groups.append([candidate])
    largest = max(groups, key=len)
    doubts = []
    if left_out := len(slices) - len(largest):
        doubts.append(f"{left_out} of {len(slices)} slices have another angle or matrix and were left out.")

    normal = np.cross(*_orientation(largest[0].frame))
    normal *= np.sign(normal[np.abs(normal).argmax()])
    heights = np.array([s.frame.position for s in largest]) @ normal
    order = np.argsort(heights, kind="stable").tolist()
    kept, conflict = [], False
    starts = _new_places(heights[order], [largest[i].frame for i in order]).tolist()
    for start, end in pairwise([0, *starts, len(order)]):
        first, *others = sorted(order[start:end], key=lambda i: (largest[i].owner.pixels is None, i))
        kept.append(first)
        conflict = conflict or any(_rivals(largest[first], largest[other]) for other in others)
    if conflict:
        doubts.append("The series has different images at the same position, and only one of each was read.")
    return Stack([largest[i] for i in kept], heights[kept], doubts)


def _new_places(heights: NDArray[np.float64], frames: Sequence[Frame]) -> NDArray[np.intp]:
    """Where a slice is no repeat of the one below it.

    A repeat overlaps that one by more than half, and is much nearer to it than is usual in the stack.
    """
    steps = np.diff(heights)
    if not len(steps):
        return np.zeros(0, np.intp)
    thicknesses = np.array([frame.thickness or USUAL_THICKNESS_MM for frame in frames[1:]])
    nearest = np.minimum(thicknesses / 2, 0.4 * np.quantile(steps, 0.9))
    return np.flatnonzero(steps > np.maximum(nearest, _SAME_PLACE_MM)) + 1


def to_volume(slices: Sequence[Slice], step: float) -> Volume:
    """The volume of slices that all have pixels. `step` stands in for a thickness that is not stated."""
    first = slices[0].frame
    pixels = np.empty((len(slices), *first.shape), np.float32)
    blanked = False
    for target, piece in zip(pixels, slices, strict=True):
        frame, stored = piece.frame, piece.stored
        assert stored is not None
        target[...] = stored
        if frame.slope != 1:
            target *= frame.slope
        if frame.intercept:
            target += frame.intercept
        # Padding with 0 is as dark as anything can be already.
        if frame.padding and (frame.padding != (0, 0) or frame.inverted):
            target[(stored >= frame.padding[0]) & (stored <= frame.padding[1])] = np.nan
            blanked = True
    if inverted := [i for i, piece in enumerate(slices) if piece.frame.inverted]:
        brightest = np.fmax.reduce([np.fmax.reduce(pixels[i], axis=None) for i in inverted])
        for i in inverted:
            np.subtract(brightest, pixels[i], out=pixels[i])
    if blanked or any(s.owner.pixels is not None and s.owner.pixels.dtype.kind == "f" for s in slices):
        darkest = np.nan_to_num(np.fmin.reduce(pixels, axis=None), posinf=0, neginf=0)
        for target in pixels:
            target[~np.isfinite(target)] = darkest
    return Volume(
        pixels=pixels,
        positions=np.array([s.frame.position for s in slices]),
        orientation=_orientation(first),
        pixel_spacing=(first.pixel_spacing[0], first.pixel_spacing[1]),
        thickness=first.thickness or step,
        images=tuple(s.frame.image for s in slices),
    )


def _orientation(frame: Frame) -> NDArray[np.float64]:
    directions = np.array(frame.orientation).reshape(2, 3)
    unit: NDArray[np.float64] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return unit


def _same_grid(a: Frame, b: Frame) -> bool:
    ours, theirs = a.orientation + a.pixel_spacing, b.orientation + b.pixel_spacing
    return a.shape == b.shape and (
        ours == theirs or all(abs(x - y) < 0.005 for x, y in zip(ours, theirs, strict=True))
    )


def _rivals(a: Slice, b: Slice) -> bool:
    if a.stored is None or b.stored is None or a.frame.echo_time != b.frame.echo_time:
        return False
    return not np.array_equal(a.stored, b.stored)
