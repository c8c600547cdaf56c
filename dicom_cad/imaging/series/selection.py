"""Picks axial T2 of the head by the header. Reasons quote no free text.

Physics and coded terms rule a series out. A word that someone typed does so only where nothing in the header
speaks against it. Otherwise the series is contested: it is kept, and its pixels decide.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pydicom.uid import UID, EnhancedMRImageStorage, LegacyConvertedEnhancedMRImageStorage, MRImageStorage

from dicom_cad.imaging.dicom import image_type
from dicom_cad.imaging.dicom.attributes import Attributes, remembered
from dicom_cad.imaging.scan import OtherPlane
from dicom_cad.imaging.series.body_part import other_body_part

MR_CLASSES = (MRImageStorage, EnhancedMRImageStorage, LegacyConvertedEnhancedMRImageStorage)
MIN_T2_ECHO_MS = 60.0
_MIN_REPETITION_MS = 1500.0
_MIN_FLAIR_REPETITION_MS = 4700.0
_USUAL_FLAIR_REPETITION_MS = 7500.0
_MAX_2D_ECHO_MS = 400.0
_THICK_MM = 7.0
"""Localizers and projected slabs are at least this thick."""

DIFFUSION = "Not T2: diffusion."

# Matched against lower-case text in which everything but letters, digits and * is a space. The words under
# "only" have no other meaning, as "dir" and the "resolve" of Deep Resolve have.
_WORDS = {
    "a localizer": r"locali[sz]|scout|survey|\bloc\b|3 ?pl(ane)?\b|calib",
    "only a localizer": r"locali[sz]er|scout|survey|3 ?pl(ane)?\b",
    "diffusion": r"dwi|\bdti|diff(usion)?\b|\b(e?adc|dw|trace|resolve)\b|\b(ep|re) b\d",
    "only diffusion": r"dwi|\bdti|diff(usion)?\b|\b(e?adc|dw|trace|(?<!deep )resolve)\b",
    "b-value": r"\bb ?(0|\d{2,4})\b",
    "echo planar": r"\bep(2d|se|fid|i\d?\b)",
    "FLAIR": r"flair|dark ?fluid|\bda fl\b",
    "inversion recovery": r"stir|tirm|\btir(b|\d)|spcir|\b(dir|psir|ir)\b",
    "only inversion": r"stir|tirm|psir",
    "gradient echo": r"t2 ?(\*|star)|\b(gre|ffe|swi|swan|merge|medic|hemo|ciss|fiesta|trufi|fl[23]d\w*)\b",
    image_type.PROJECTION: r"\b(t?mip|mnip|m(in|ax) ?ip)\b",
    image_type.SUBTRACTION: r"subtra|\bsub\b(?! \w*\d)",
    "T1": r"\bt1(?!\d)",
    "T2": r"t2(?!\d)",
    "proton density": r"\bpd|\bdual\b",
    "fat saturation": r"\ba?spa?ir\b",
    "single shot": r"haste|ssfse|\bssh|\bh2d|fase",
    "not axial": r"\b(sag|cor)(ittal|onal)?\b",
}


class Objection(NamedTuple):
    """Why a header says that an image is no axial T2 of the head."""

    reason: str
    is_final: bool = True
    """False where another part of the header says otherwise."""


def skip_reason(values: Attributes, *, any_plane: bool = False) -> str | None:
    """Why one object is no part of an axial T2 head series. None if any frame of it may be.

    A short echo with a long TR passes: only the whole series shows whether it has a long echo too.
    """
    if (reason := object_skip_reason(values)) or any_plane:
        return reason
    reasons = []
    for objection in map(frame_objection, values.frames()):
        if not (objection and objection.is_final):
            return None
        reasons.append(objection.reason)
    return reasons[0]


def object_skip_reason(values: Attributes) -> str | None:
    """Why an object is no grey MR image."""
    sop_class, modality = values.text("SOPClassUID"), values.text("Modality").upper()
    if sop_class and sop_class not in MR_CLASSES:
        name = UID(sop_class).name if re.fullmatch(r"1\.2\.840\.10008(\.[1-9]\d*){1,12}", sop_class) else ""
        return f"Not an MR image: {name if name[:1].isalpha() else 'another storage class'}."
    if modality != "MR" and (modality or not sop_class):
        return "Not an MR image: its modality is not MR."
    if (values.integer("SamplesPerPixel") or 1) > 1 or "PALETTE" in values.text("PhotometricInterpretation"):
        return "Not T2: a colour image."
    return None


@remembered
def frame_objection(values: Attributes) -> Objection | None:
    """The first final objection to an image or frame, or else the first that is contested."""
    contested = None
    for objection in _objections(values):
        if objection.is_final:
            return objection
        contested = contested or objection
    return contested


def echo_time(values: Attributes) -> float | None:
    """The echo time in ms, if it is valid."""
    return _positive(values.number("EffectiveEchoTime", "EchoTime"))


def slice_normal(orientation: tuple[float, ...]) -> tuple[float, float, float] | None:
    """The normal of a slice. None unless the six values are two perpendicular unit vectors."""
    if len(orientation) != 6:
        return None
    a, b, c, d, e, f = orientation
    errors = (math.hypot(a, b, c) - 1, math.hypot(d, e, f) - 1, a * d + b * e + c * f)
    if not all(abs(error) < 0.02 for error in errors):
        return None
    return b * f - c * e, c * d - a * f, a * e - b * d


def _objections(values: Attributes) -> Iterator[Objection]:
    terms, typed, of_sequence = image_type.image_terms(values), _typed_words(values), _sequence_words(values)
    words = typed | of_sequence
    if kind := image_type.other_kind(terms) or _other_sequence(values, words):
        yield Objection(f"Not T2: {kind}.")
    if image_type.is_called_projection(terms) and not image_type.is_reformat(terms):
        # Philips marks nothing but M, for magnitude, on its reformats and its projections alike.
        is_thin = (values.number("SliceThickness") or _THICK_MM) < _THICK_MM
        may_be_reformat = "M" in terms or values.text("Manufacturer").upper().startswith("PHILIPS")
        yield Objection(f"Not T2: {image_type.PROJECTION}.", not (is_thin and may_be_reformat))
    for kind, is_borne_out in _named_kinds(values, terms, words):
        yield Objection(f"Not T2: {kind}, by its name.", is_borne_out or kind in of_sequence)
    yield from _timing(values, terms, words)

    normal = slice_normal(values.numbers("ImageOrientationPatient"))
    if normal is None:
        if "not axial" in words:
            yield Objection(OtherPlane.BY_NAME.value)
    elif abs(normal[2]) < math.sqrt(0.5):
        yield Objection(
            (OtherPlane.SAGITTAL if abs(normal[0]) > abs(normal[1]) else OtherPlane.CORONAL).value
        )
    if part := other_body_part(values):
        yield Objection(f"Not a head: the header says {part.name}.", part.is_certain)


def _named_kinds(values: Attributes, terms: tuple[str, ...], words: frozenset[str]) -> list[tuple[str, bool]]:
    """The other kinds of image that the names speak of, each with whether the header bears it out."""
    spin_echo, named_t2 = _is_spin_echo(values), "T2" in words
    repetition = _positive(values.number("RepetitionTime")) or math.inf
    computed = "DERIVED" in terms or image_type.is_called_projection(terms)
    is_coarse = "single shot" in words or (values.number("SliceThickness") or 0) >= _THICK_MM
    borne_out = {
        "a localizer": is_coarse or ("only a localizer" in words and not named_t2),
        # At b = 0 the pixels are those of T2, so they cannot be left to decide.
        "diffusion": "b-value" in words or ("only diffusion" in words and not (spin_echo and named_t2)),
        "echo planar": not (spin_echo and named_t2),
        image_type.PROJECTION: computed,
        image_type.SUBTRACTION: computed,
    }
    if not spin_echo:
        borne_out["gradient echo"] = (echo_time(values) or 0) < MIN_T2_ECHO_MS
    # Some scanners leave the inversion out of the header, so the name counts unless the physics rules it out.
    if values.text("InversionRecovery") != "NO":
        if not spin_echo or repetition >= _MIN_FLAIR_REPETITION_MS:
            borne_out["FLAIR"] = not spin_echo or repetition >= _USUAL_FLAIR_REPETITION_MS
        if "fat saturation" not in words:
            borne_out["inversion recovery"] = "only inversion" in words and not (spin_echo and named_t2)
    unopposed = not (spin_echo or named_t2)
    return [(kind, agrees or unopposed) for kind, agrees in borne_out.items() if kind in words]


def _timing(values: Attributes, terms: tuple[str, ...], words: frozenset[str]) -> Iterator[Objection]:
    echo, repetition = echo_time(values), _positive(values.number("RepetitionTime"))
    if repetition and repetition < _MIN_REPETITION_MS:
        # A single shot starts from rest, whatever its TR. Long 3D trains restore the magnetisation.
        long_train = "single shot" in words or (values.number("EchoTrainLength") or 0) >= 40
        if not (long_train and echo and echo >= MIN_T2_ECHO_MS):
            yield Objection(
                f"Not T2: TR is {repetition:.0f} ms" + (f" and TE {echo:.0f} ms." if echo else ".")
            )
    if echo is None:
        if not ("T2" in terms or ("T2" in words and "T1" not in words) or _lacks_its_groups(values)):
            may_be_t2 = _is_spin_echo(values) and (values.integer("EchoNumbers") or 0) > 1
            yield Objection("Not T2: it has no valid echo time, and nothing else says T2.", not may_be_t2)
        elif "proton density" in words:
            yield Objection("Not T2: it has no valid echo time, and may be proton density.", is_final=False)
    elif echo < MIN_T2_ECHO_MS and repetition is None:
        yield Objection(f"Not T2: TE is {echo:.0f} ms.")
    elif echo > _MAX_2D_ECHO_MS and values.text("MRAcquisitionType") == "2D":
        yield Objection(f"Not T2: TE is {echo:.0f} ms, which shows fluid only.")


def _is_spin_echo(values: Attributes) -> bool:
    return "SE" in values.codes("ScanningSequence") or values.text("EchoPulseSequence") == "SPIN"


def _lacks_its_groups(values: Attributes) -> bool:
    """Every enhanced frame has a position. Without one the file is damaged, and its sender should be told."""
    return values.text("SOPClassUID") in MR_CLASSES[1:] and not values.numbers("ImagePositionPatient")


def _other_sequence(values: Attributes, words: frozenset[str]) -> str | None:
    sequence = values.codes("ScanningSequence")
    b_values = (values.number(f"{maker}BValue") or 0 for maker in ("Diffusion", "Siemens", "GE", "Philips"))
    # GE adds 10^9 to some b-values. Philips writes about 1.7e38 for none.
    if any(b < 2e9 and b % 1e9 > 10 for b in b_values if b > 0):
        return "diffusion"
    inversion = _positive(values.number("InversionTimes", "InversionTime"))
    inverted = "IR" in sequence or values.text("InversionRecovery") == "YES"
    if inverted or (inversion and inversion >= 50):
        spectral = "fat saturation" in words or "SFS" in values.codes("ScanOptions")
        if not (spectral and (inversion or 0) < 400):
            return "inversion recovery" + (f" (TI {inversion:.0f} ms)" if inversion else "")
    echo_planar = "EP" in sequence or values.text("EchoPlanarPulseSequence") == "YES"
    if echo_planar or (values.number("PhilipsEPIFactor") or 0) > 15:
        return "echo planar"
    if ("GR" in sequence and "SE" not in sequence) or values.text("EchoPulseSequence") == "GRADIENT":
        return "gradient echo"
    return None


def _typed_words(values: Attributes) -> frozenset[str]:
    description = values.text("SeriesDescription")
    # GE's protocol names the whole examination; other makers' name the series.
    if not description and not values.text("Manufacturer").upper().startswith("GE"):
        description = values.text("ProtocolName")
    return _kinds_named(description[:256])


def _sequence_words(values: Attributes) -> frozenset[str]:
    """From the names that the scanner gives its sequence. Some converters copy the description there."""
    names = map(values.text, ("SequenceName", "PulseSequenceName", "GEPulseSequence", "PhilipsTechnique"))
    description = values.text("SeriesDescription")
    return _kinds_named(
        " - ".join(name[:64].lstrip("*") for name in names if not description.startswith(name))
    )


@lru_cache(maxsize=256)
def _kinds_named(text: str) -> frozenset[str]:
    plain = re.sub(r"[^a-z0-9*]+", " ", text.lower())
    return frozenset(kind for kind, pattern in _WORDS.items() if re.search(pattern, plain))


def _positive(number: float | None) -> float | None:
    return number if number and 0 < number < 1e6 else None
