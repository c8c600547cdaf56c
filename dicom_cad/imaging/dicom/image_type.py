"""What the coded terms of a header say that an image is, where that is no plain magnitude image."""

import re
from functools import lru_cache

from dicom_cad.imaging.dicom.attributes import Attributes

PROJECTION = "a projection"
SUBTRACTION = "a subtraction"

# The defined terms of PS3.3 C.8.3.1.1.1, C.8.13.1.1.1 and C.8.16, and the makers' own. Makers join terms, as
# in MIP_TRA and CSA MIP THIN, so most are matched as words within a value.
_TERMS = {
    "a localizer": r"\b(LOCALIZER|SCOUT|SURVEY)\b",
    "diffusion": r"\b(DIFFUSION|E?ADC|TRACEW|FA|DWI|TENSOR|CALC BVALUE)\b",
    "FLAIR": r"\bFLUID ATTENUATED\b|FLAIR\b",
    "STIR": r"\bSTIR\b",
    "functional or perfusion imaging": r"\b(FMRI|PERFUSION|ASL|MOSAIC)\b",
    SUBTRACTION: r"\b(SUB|SUBTRACT(ED|ION)?)\b",
    "not a magnitude image": r"^(P|PHASE|PHASE MAP|R|REAL|I|IMAGINARY)$",
    "a fat or opposed-phase image": r"^(F|FAT|OP|OPP PHASE|OUT (OF )?PHASE|FAT FRAC(TION)?)$",
    PROJECTION: r"\b(T?MIP|MNIP|M(AX|IN) ?IP|MAXIMUM|MINIMUM|PJN|COLLAPSE|VRT|SSD|RENDER(ED|ING)?|VOLREN)\b",
    "a curved reformat": r"\b(CURVED|CPR)\b",
    "a screen capture": r"^(SCREEN SAVE|CSA REPORT)$",
    "arithmetic on images": r"^(DIVISION|DIV|MULTIPLICATION|MULT?|STD DEVIATION|STDDEV.*|TTEST)$",
    "a parameter map": r"^(QUANTITY|VELOCITY)$|QMAP$|^(METABOLITE|[TR]1|R2|[TR]2 STAR|FIELD) MAP$",
}
_REFORMAT = re.compile(r"\b(MPR|REFORMAT(TED)?)\b")


def image_terms(values: Attributes) -> tuple[str, ...]:
    """The image's or frame's type and the codes that qualify it, with spaces between their words."""
    texts = (
        values.text("FrameType") or values.text("ImageType"),
        values.text("AcquisitionContrast"),
        values.text("ComplexImageComponent"),
        values.text("VolumeBasedCalculationTechnique"),
    )
    return _terms("\\".join(texts)[:512])


@lru_cache(maxsize=256)
def other_kind(terms: tuple[str, ...]) -> str | None:
    """What the terms make the image, if that rules out T2. PROJECTION IMAGE alone does not settle it."""
    for term in terms:
        for kind, pattern in _TERMS.items():
            if re.search(pattern, term):
                return kind
    # Some scanners call an acquired image T2 MAP, where other terms do not fit.
    if "DERIVED" in terms and any(term.endswith("MAP") for term in terms):
        return "a parameter map"
    return None


def is_reformat(terms: tuple[str, ...]) -> bool:
    """Whether the slices were cut anew from an acquired volume."""
    return any(map(_REFORMAT.search, terms))


def is_called_projection(terms: tuple[str, ...]) -> bool:
    """Whether it has the standard's term for a projection, which Siemens and Philips give reformats too."""
    return any(term.startswith("PROJECTION") for term in terms)


@lru_cache(maxsize=256)
def _terms(text: str) -> tuple[str, ...]:
    return tuple(re.sub(r"[ _-]+", " ", term).strip() for term in text.upper().split("\\"))
