"""One answer of a search."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Match:
    case_id: str
    diagnosis: str
    pseudonym: str
    distance: float
