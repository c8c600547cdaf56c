"""What the node has said of all its series, and what other models say of them."""

from typing import NamedTuple

import sqlalchemy as sa

from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.records import SeriesState
from dicom_cad.node.storage.tables import IS_LATEST, feedback, rejudgements, results, series


class Recorded(NamedTuple):
    """A series with its latest result. It is a tuple, since a site has hundreds of thousands."""

    key: str
    study_uid: str
    patient_id: str
    accession: str
    study_date: str
    identity: str
    has_images: bool
    state: str
    verdict: str | None
    probability: float | None
    priority: str | None
    needs_repeat: bool
    scanner: str
    """The sender, for a series whose images do not say or that an earlier release took."""
    result_key: str | None
    model: str | None
    """Its name, version and SHA-256."""
    label: str | None
    """What readers concluded."""


def recorded(store: Store) -> list[Recorded]:
    """Every series but those withdrawn by a correction."""
    scanner = sa.func.coalesce(sa.func.nullif(series.c.scanner, ""), series.c.sender)
    query = (
        sa.select(*series.c[Recorded._fields[:-4]], scanner, results.c.key, results.c.model, feedback.c.label)
        .select_from(
            series.outerjoin(results, IS_LATEST).outerjoin(feedback, feedback.c.series_key == series.c.key)
        )
        .where(series.c.state != SeriesState.CORRECTED)
    )
    with store.engine.connect() as connection:
        return list(map(Recorded._make, connection.execute(query).all()))


class Rejudged(NamedTuple):
    """What another model says of the images behind a result."""

    verdict: str
    probability: float | None
    priority: str | None
    needs_repeat: bool


def rejudged(store: Store, sha256: str) -> dict[str, Rejudged]:
    """One model's verdicts, by the key of the result whose images it read."""
    query = sa.select(rejudgements.c.result_key, *rejudgements.c[Rejudged._fields]).filter_by(model=sha256)
    with store.engine.connect() as connection:
        return {key: Rejudged(*said) for key, *said in connection.execute(query)}
