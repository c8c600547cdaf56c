"""A stack of slices as its source holds them, whatever the file format."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

# The listener and the worker name this class, and run without NumPy.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

USUAL_FIELD_OF_VIEW_MM = 230.0
USUAL_THICKNESS_MM = 5.0
"""These two stand in where a file states no size."""


@dataclass(frozen=True)
class SourceImage:
    """The DICOM image, or frame of one, that a slice came from."""

    sop_class_uid: str
    sop_instance_uid: str
    instance_number: int | None
    frame_number: int | None
    """Counted from 1; None for a single-frame class."""


@dataclass(frozen=True, eq=False)
class Volume:
    """Parallel slices, ordered from the feet to the top of the head.

    Rows and columns are the source's own, so a point in a slice is a point in its source image.
    Coordinates are DICOM's: millimetres, x to the patient's left, y to the back, z to the head.
    """

    pixels: NDArray[np.float32]
    """(slices, rows, columns), rescaled, finite, brighter meaning more signal."""
    positions: NDArray[np.float64]
    """(slices, 3): the centre of each slice's first pixel. Steps may be uneven."""
    orientation: NDArray[np.float64]
    """(2, 3): the direction along a row, then the direction down a column."""
    pixel_spacing: tuple[float, float]
    """Between rows, then between columns."""
    thickness: float
    is_picture: bool = False
    """A lone picture: its size is a guess, and it is taken as displayed, the patient's right on the left."""
    images: tuple[SourceImage, ...] = ()
    """One for each slice when the source is DICOM."""
    has_sides: bool = True
    """False where the file's geometry is a placeholder, so that left cannot be told from right."""

    @property
    def heights(self) -> NDArray[np.float64]:
        """Each slice's distance from the first along the slice normal."""
        import numpy as np

        normal = np.cross(self.orientation[0], self.orientation[1])
        heights: NDArray[np.float64] = np.abs((self.positions - self.positions[0]) @ normal)
        return heights
