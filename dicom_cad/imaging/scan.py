"""What reading one series, volume or picture gave."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dicom_cad.imaging.volume import Volume

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from pydicom import Dataset


class OtherPlane(StrEnum):
    """The reasons for skipping a series that only its plane rules out."""

    SAGITTAL = "Not axial: sagittal."
    CORONAL = "Not axial: coronal."
    BY_NAME = "Not axial: its description says so, and it has no orientation."


class Completeness(Enum):
    """What the headers alone say about whether every image is here."""

    COUNTED = "counted"
    """No gap, and the header's image count is met (or the source is one whole file)."""
    CONTIGUOUS = "contiguous"
    """No gap, but nothing says how many images there are: only the anatomy can show it whole."""
    OPEN = "open"
    """A gap, a count not met, or too little to tell: more may be on its way."""


@dataclass(frozen=True)
class SourceFile:
    """The volume file or picture that a scan was read from."""

    path: Path
    """Absolute. For a file in a ZIP, it is that of the ZIP followed by the name within it."""
    sha256: str


@dataclass(frozen=True, eq=False)
class Layout:
    """How a volume file stores its voxels, so that an overlay can be stored alike."""

    shape: tuple[int, ...]
    turn: NDArray[np.float64]
    """From the file's axes to columns, rows and slices, as nibabel states an orientation."""
    matrix: NDArray[np.float64]
    """From the file's indices to DICOM's patient coordinates."""
    nifti_header: Any = None


@dataclass(frozen=True, eq=False)
class Scan:
    """Holds a volume, or else says why not in `skipped` or `unusable`. No text here names the patient."""

    volume: Volume | None = None
    skipped: str | None = None
    """Why this is not an axial T2 series of the head."""
    unusable: str | None = None
    """Why an axial T2 series cannot be judged at all: undecodable pixels, no geometry, two patients."""
    doubts: tuple[str, ...] = ()
    """Why the volume may be Abnormal but never Normal: a missing slice, a damaged file, a child."""
    completeness: Completeness = Completeness.COUNTED
    headers: tuple[Dataset, ...] = field(default=(), repr=False)
    """The DICOM objects behind the scan, without pixels, in a fixed order. Empty for other formats."""
    name: str = field(default="", repr=False)
    """Tells the scans of one folder apart. It quotes a description or file name, so keep it out of logs."""
    age_years: float | None = field(default=None, repr=False)
    """The patient's age at the scan, where the header gives it."""
    contested: str | None = None
    """Why part of the header says that this is no axial T2 of a head. The pixels must then prove it one."""
    file: SourceFile | None = field(default=None, repr=False)
    """None for DICOM."""
    layout: Layout | None = field(default=None, repr=False)
    """None unless the source is a volume file."""
