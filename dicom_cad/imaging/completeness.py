"""Whether every image of a stack is here, as far as headers can tell."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dicom_cad.imaging.dicom_object import Frame
from dicom_cad.imaging.scan import Completeness
from dicom_cad.imaging.tally import Tally

# Clinical protocols leave up to half a thickness between slices. Every other slice gives 2 or more.
_SPARSE = 1.75
_MAX_UNSEEN_MM = 6.0


def judge(
    stack: Sequence[Frame], heights: NDArray[np.float64], tallies: Sequence[Tally]
) -> tuple[Completeness, list[str]]:
    """`tallies` has one entry for each distinct object of the series, whether or not it is in the stack.

    A doubt is given only for what is known to be missing. A mere hint, such as numbering that starts
    late, makes the series OPEN; if nothing more comes, the anatomy decides.
    """
    if len(stack) == 1:
        return Completeness.OPEN, ["The series has only one slice."]
    steps = np.diff(heights)
    step = float(np.quantile(steps, 0.25, method="lower"))
    doubts = []
    if missing := int((np.rint(steps / step) - 1).clip(0).sum()):
        doubts.append(f"{_count(missing, 'slice is', 'slices are')} missing from inside the stack.")
    counted, shortfall = _against_counts(len(stack), tallies)
    if shortfall:
        doubts.append(shortfall)

    numbered = _numbered_in_full(tallies)
    thickness, stated_step = stack[0].thickness, stack[0].stated_step
    as_stated = stated_step is not None and abs(stated_step - step) < 0.1 * step
    sparse = step > _SPARSE * (thickness or stated_step or step)
    intended = counted or (as_stated and numbered)
    if sparse and not doubts and (not intended or step - (thickness or 0) > _MAX_UNSEEN_MM):
        doubts.append(
            f"The slices are {step:.1f} mm apart, too far for their thickness: some may be missing."
        )

    if doubts or (not counted and (sparse or not numbered)):
        return Completeness.OPEN, doubts
    # A count can be that of one pass among several, so it does not outweigh a hole in the numbering.
    if counted and not numbered and not _consecutive(_numbers(tallies)):
        return Completeness.OPEN, []
    return (Completeness.COUNTED if counted else Completeness.CONTIGUOUS), []


def _against_counts(slices: int, tallies: Sequence[Tally]) -> tuple[bool, str | None]:
    """Whether a count is met, and the shortfall if one is not. A count that is exceeded means nothing."""
    concatenations: dict[str, list[Tally]] = defaultdict(list)
    for tally in tallies:
        if tally.concatenation:
            concatenations[tally.concatenation].append(tally)
    for parts in concatenations.values():
        here, stated = len({p.part for p in parts}), max(max(p.stated_parts, p.part) for p in parts)
        if here < stated:
            return False, f"Only {here} of the {stated} parts of the multi-frame image are here."

    images = sum(tally.frames for tally in tallies)
    stated_images = max(tally.stated_images for tally in tallies)
    stated_slices = max(tally.stated_slices for tally in tallies)
    if slices < stated_slices:
        return False, f"Only {slices} of the {stated_slices} slices that the header announces are here."
    # Some archives file each echo as a series of its own, and leave the count of both.
    one_echo_of_two = stated_images == 2 * images and all(tally.echo_number == 2 for tally in tallies)
    if images < stated_images and not one_echo_of_two:
        return False, f"Only {images} of the {stated_images} images that the header announces are here."
    if concatenations:
        whole_object = all(parts[0].stated_parts for parts in concatenations.values())
    else:
        whole_object = any(tally.frames >= slices for tally in tallies)
    return whole_object or images == stated_images or slices == stated_slices, None


def _numbers(tallies: Sequence[Tally]) -> set[int]:
    return {tally.instance_number for tally in tallies if tally.instance_number is not None}


def _consecutive(numbers: set[int]) -> bool:
    return not numbers or max(numbers) - min(numbers) + 1 == len(numbers)


def _numbered_in_full(tallies: Sequence[Tally]) -> bool:
    numbers = _numbers(tallies)
    if all(tally.concatenation for tally in tallies):  # The parts share one instance number.
        return True
    return len(numbers) > 1 and min(numbers) <= 1 and _consecutive(numbers)


def _count(number: int, one: str, several: str) -> str:
    return f"{number} {one if number == 1 else several}"
