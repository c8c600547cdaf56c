"""When a series is looked at, and what the worker asks of an analyst."""

from dataclasses import dataclass, field
from enum import IntEnum

from dicom_cad.errors import DicomCadError
from dicom_cad.node.storage.records import NOTE_SECONDS, Arrival, Context, Result, Series

SETTLE_SECONDS = 3.0
"""A series that came over several associations must be still for this long before its anatomy is trusted."""
PAUSE_SECONDS = 1.0
"""The same for one that came in one association, but lacks something."""


class Stage(IntEnum):
    """How sure it is that no more images will come."""

    ARRIVING = 0
    RELEASED = 1
    SETTLED = 2
    QUIET = 3


def silence_for(stage: Stage, arrival: Arrival, quiet_seconds: float) -> float:
    """The seconds without an image that bring a series to this stage."""
    quiet = quiet_seconds + NOTE_SECONDS * bool(arrival.open)
    if stage is Stage.QUIET or not arrival.released:
        return quiet
    settled = SETTLE_SECONDS if arrival.associations > 1 else PAUSE_SECONDS
    return min(settled, quiet) if stage is Stage.SETTLED else 0


def stage_of(arrival: Arrival, silence: float, quiet_seconds: float) -> Stage:
    """The stage that a series has reached after this many seconds without an image."""
    stages = (Stage.QUIET, Stage.SETTLED, Stage.RELEASED)
    reached = (stage for stage in stages if silence >= silence_for(stage, arrival, quiet_seconds))
    return next(reached, Stage.ARRIVING)


@dataclass(frozen=True)
class Job:
    """One look at the files of a series."""

    series: Series
    files: list[str]
    stage: Stage
    came_at_once: bool
    """All its images came in one association."""
    earlier: Result | None
    """Its result that stands."""
    namesakes: list[tuple[list[str] | None, Result]]
    """The pixels and the result of each earlier series that this one may be a correction of."""
    set_aside: str | None = None
    """Why the pixels must be left alone."""
    model: str = ""
    """The SHA-256 of a model in the spool, which takes the place of the node's and earns a revision."""
    context: Context = field(default_factory=Context)
    is_alone: bool = False
    """No other series wants a core."""


@dataclass(frozen=True)
class Wait:
    """In place of an outcome: more may be on its way."""

    until: Stage


class AnalysisFailed(DicomCadError):
    """The analysis met an internal error. The message says where, and quotes nothing."""
