"""Puts the objects of one series together."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dicom_cad.imaging import completeness, limits, patient
from dicom_cad.imaging.attributes import Attributes
from dicom_cad.imaging.dicom_object import UNDECODED, DicomObject, read_object
from dicom_cad.imaging.scan import Completeness, Scan
from dicom_cad.imaging.stack import Slice, build_stack, long_echo, to_volume

__all__ = ["DicomObject", "assemble", "read_object"]


def assemble(objects: Iterable[DicomObject]) -> Scan:
    """The same Scan for any order of the objects, with or without resends. Pass skipped objects too."""
    everything = sorted(objects, key=_rank)
    distinct = _without_resends(everything)
    headers = tuple(o.header for o in distinct if o.header is not None)
    scan = Scan(headers=headers, name=_name(distinct))
    wanted = [o for o in distinct if not o.skipped]
    if distinct and not any(o.header is not None for o in wanted) and len(wanted) < len(distinct):
        return replace(scan, skipped=Counter(o.skipped for o in distinct if o.skipped).most_common(1)[0][0])
    scan = replace(scan, completeness=Completeness.OPEN)

    slices = [Slice(o, frame) for o in wanted for frame in o.frames]
    if not slices:
        return replace(scan, unusable=_damage(wanted) or "The series has no images.")
    if not wanted[0].any_plane:
        echo = max(s.frame.echo_time or 0 for s in slices)
        if not (slices := long_echo(slices)):
            if any(o.damage and o.header is not None and not o.frames for o in wanted):
                return replace(scan, unusable=_damage(wanted))
            return replace(scan, skipped=f"Not T2: proton density (TE {echo:.0f} ms), with no long echo.")
        if _is_three_plane(distinct, len(slices)):
            return replace(scan, skipped="Not T2: a localizer, with slices in three planes.")

    stack = build_stack(slices)
    tallies = [o.tally for o in distinct if o.header is not None or o.skipped]
    state, missing = completeness.judge([s.frame for s in stack.slices], stack.heights, tallies)
    scan = replace(scan, completeness=state)
    if over := series_over_limit(wanted):
        return replace(scan, unusable=over)
    if differing := patient.disagreement([o.header for o in everything if o.header and not o.skipped]):
        return replace(scan, unusable=f"The images of the series disagree on {differing}.")

    decoded = [s for s in stack.slices if s.stored is not None]
    # A damaged file costs nothing if its place is known to be outside the stack, like a short echo's.
    in_stack = {id(s.owner) for s in stack.slices}
    damage = _damage([o for o in wanted if id(o) in in_stack or not o.frames], len(distinct))
    if not decoded:
        return replace(scan, unusable=damage)
    headers = tuple({id(s.owner): s.owner.header for s in decoded if s.owner.header}.values())
    doubts = [*filter(None, [damage]), *missing, *stack.doubts]
    if patient.is_child(headers[0]):
        doubts.append(f"The patient is under {patient.ADULT_YEARS}, and the model knows only adults.")
    step = float(np.median(np.diff(stack.heights))) if len(stack.slices) > 1 else 5.0
    return replace(scan, volume=to_volume(decoded, step), doubts=tuple(doubts), headers=headers)


def series_over_limit(objects: Sequence[DicomObject]) -> str | None:
    """From the headers alone, so that nothing need be decoded to refuse."""
    shapes = [frame.shape for o in objects for frame in o.frames]
    over = shapes and limits.size_over_limit(len(shapes), *max(shapes, key=lambda s: s[0] * s[1]))
    return f"The series is too large: {over}." if over else None


def _rank(found: DicomObject) -> tuple[object, ...]:
    """A fixed order, with the sound copy of a resent object first."""
    number, positions = found.tally.instance_number, [frame.position for frame in found.frames]
    return (
        number or 0,
        found.tally.part,
        found.instance_uid,
        found.pixels is None,
        found.damage or "",
        positions,
    )


def _without_resends(objects: list[DicomObject]) -> list[DicomObject]:
    """Some anonymisers give all images one UID, so a resend is known by its place and pixels too."""
    copies: dict[tuple[str, int | None], list[DicomObject]] = {}
    for found in objects:
        earlier = copies.setdefault((found.instance_uid, found.tally.instance_number), [])
        if not (found.instance_uid and any(_repeats(found, other) for other in earlier)):
            earlier.append(found)
    return [found for group in copies.values() for found in group]


def _repeats(later: DicomObject, earlier: DicomObject) -> bool:
    if later.frames and [f.position for f in later.frames] != [f.position for f in earlier.frames]:
        return False
    return later.pixels is None or earlier.pixels is None or np.array_equal(later.pixels, earlier.pixels)


def _is_three_plane(objects: list[DicomObject], axial_slices: int) -> bool:
    planes = {o.skipped for o in objects if o.skipped and o.skipped.startswith("Not axial")}
    return len(planes) > 1 and axial_slices <= sum(o.skipped in planes for o in objects)


def _damage(objects: list[DicomObject], total: int = 0) -> str | None:
    causes = Counter(o.damage or UNDECODED for o in objects if o.pixels is None)
    if not causes:
        return None
    total = total or len(objects)
    subject = "The file" if total == 1 else f"{causes.total()} of {total} files"
    each = "" if causes.total() == 1 else "; in each case," if len(causes) == 1 else "; for example,"
    return f"{subject} cannot be used{each or ':'} {causes.most_common(1)[0][0]}."


def _name(objects: list[DicomObject]) -> str:
    header = next((o.header for o in objects if o.header is not None), None)
    if header is None:
        return ""
    number = Attributes.of(header).integer("SeriesNumber")
    description = "".join(filter(str.isprintable, patient.decoded_text(header, "SeriesDescription")[:64]))
    return (
        "series" + (f" {number}" if number is not None else "") + (f" ({description})" if description else "")
    )
