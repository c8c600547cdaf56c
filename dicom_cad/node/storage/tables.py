"""The node's own tables. Times are seconds since the epoch. A change here needs a migration.

A table with anything of a patient must refer to `series`, with a cascade, so that `forget` reaches it.
"""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()


def _required(name: str, kind: Any, default: object = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, default=default)


def _series_key(**options: Any) -> sa.Column[str]:
    return sa.Column("series_key", sa.Text, sa.ForeignKey("series.key", ondelete="CASCADE"), **options)


_Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_IS_OPEN = sa.text("alert IS NOT NULL")

series = sa.Table(
    "series",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    _required("series_uid", sa.Text),
    # A hash of the patient and the study. Empty for a series that release 0.1.0 never judged.
    _required("identity", sa.Text, ""),
    _required("study_uid", sa.Text, ""),
    _required("sender", sa.Text),
    # Its maker, model and station name. A PACS sends the series of many.
    _required("scanner", sa.Text, ""),
    # These six are for the console alone, and never go into a log, an event or a metric.
    _required("patient_name", sa.Text, ""),
    _required("patient_id", sa.Text, ""),
    _required("accession", sa.Text, ""),
    _required("study_date", sa.Text, ""),
    _required("description", sa.Text, ""),
    _required("search_text", sa.Text, ""),
    _required("first_at", sa.Double),
    _required("last_at", sa.Double),
    # Retention counts from here. Unlike the two above, it is moved along when the clock is stepped.
    _required("kept_from", sa.Double, 0),
    # Among the series that share a UID, the one that came last has the highest.
    _required("place", sa.Integer, 0),
    # A hash of each image's pixels, by which the same images are known under another identity.
    sa.Column("pixels", sa.JSON(none_as_null=True)),
    _required("state", sa.Text),
    _required("error", sa.Text, ""),
    # These five repeat the latest result, for the worklist.
    sa.Column("verdict", sa.Text),
    sa.Column("probability", sa.Double),
    sa.Column("priority", sa.Text),
    _required("reason", sa.Text, ""),
    _required("revision", sa.Integer, 0),
    _required("has_images", sa.Boolean, False),
    _required("needs_repeat", sa.Boolean, False),
    # Its verdict is its study's. One series of each study has it.
    _required("leads", sa.Boolean, True),
    # What its report says of the patient's other images may be out of date.
    _required("stale", sa.Boolean, False),
    # The ten Series Numbers that are kept for its next result.
    sa.Column("block", sa.Integer),
    # Set while a reader's feedback stands.
    _required("keep", sa.Boolean, False),
    sa.Index("series_by_uid", "series_uid"),
    sa.Index("series_by_study", "study_uid"),
    sa.Index("series_by_patient", "patient_id", "study_date"),
    sa.Index("series_retention", "has_images", "kept_from"),
    sa.Index("series_state", "state"),
    # The worklist is counted, searched and paged in this index alone.
    sa.Index(
        "series_worklist", "verdict", "last_at", "key", "sender", "keep", "priority", "leads", "search_text"
    ),
    sa.Index("series_mix", "sender", "verdict", "first_at"),
)

# A series has a row here for as long as it has images that no analysis has accounted for.
arrivals = sa.Table(
    "arrivals",
    metadata,
    _series_key(primary_key=True),
    _required("released", sa.Boolean, False),
    _required("associations", sa.Integer, 0),
    # The associations that have not ended, and so may have added images since their last note.
    _required("open", sa.JSON, []),
    _required("look_back", sa.Boolean, False),
    # The SHA-256 of a model in the spool, with which `rejudge` has asked for a revision.
    _required("model", sa.Text, ""),
)

# The one workflow that may act on a series or a destination. DBOS decides when and where it runs.
work = sa.Table(
    "work",
    metadata,
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True),
    _required("turn", sa.Text, ""),
    _required("workflow", sa.Text, ""),
    _required("delayed", sa.Boolean, True),
    # Rises with every request, so that a workflow can tell that what it read is out of date.
    _required("generation", sa.Integer, 0),
    _required("failures", sa.Integer, 0),
    # Only to show.
    _required("due_at", sa.Double, 0),
)

routes = sa.Table(
    "routes",
    metadata,
    _series_key(primary_key=True),
    sa.Column("destination", sa.Text, primary_key=True),
)

# One analysis. Its folder in the spool names the files that it read, and holds the objects made from it.
results = sa.Table(
    "results",
    metadata,
    _series_key(primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    _required("key", sa.Text),
    _required("created_at", sa.Double),
    _required("verdict", sa.Text),
    _required("model", sa.Text),
    _required("identity", sa.Text),
    _required("images", sa.JSON),
    _required("slices", sa.Integer),
    _required("kinds", sa.JSON),
    _required("finished", sa.Boolean, False),
    # It reports a failure of the node, so a later analysis of the same images may replace it.
    _required("provisional", sa.Boolean, False),
    _required("standing", sa.Text, "valid"),
    _required("block", sa.Integer, 0),
    # By the study's own clock. Null without a date or a real patient ID, and where release 0.1.0 wrote it.
    sa.Column("studied_at", sa.Double),
)

IS_LATEST = (results.c.series_key == series.c.key) & (results.c.revision == series.c.revision)
"""Joins a series to its latest result."""

# What another model says of the images behind a result. It is never sent.
rejudgements = sa.Table(
    "rejudgements",
    metadata,
    _series_key(primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    _required("result_key", sa.Text),
    _required("verdict", sa.Text),
    sa.Column("probability", sa.Double),
    sa.Column("priority", sa.Text),
    _required("needs_repeat", sa.Boolean),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    _series_key(nullable=False),
    _required("result_key", sa.Text),
    _required("kind", sa.Text),
    _required("destination", sa.Text),
    _required("state", sa.Text),
    _required("queued_at", sa.Double),
    # The lowest goes first.
    _required("rank", sa.Integer, 0),
    _required("attempts", sa.Integer, 0),
    # How often the object itself was offered. From the first time, the destination may have it.
    _required("offers", sa.Integer, 0),
    # Parked for a cause that may pass unaided.
    _required("resumes", sa.Boolean, False),
    _required("error", sa.Text, ""),
    # The class that an object was delivered in.
    _required("sop_class", sa.Text, ""),
    # For a message, what it states. Its result_key is then the message's own ID.
    sa.Column("message", sa.JSON(none_as_null=True)),
    sa.UniqueConstraint("series_key", "result_key", "kind", "destination", name="deliveries_once"),
    sa.Index("deliveries_state", "state", "destination"),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    _required("at", sa.Double),
    _required("event", sa.Text),
    _required("actor", sa.Text),
    sa.Column("series_key", sa.Text),
    _required("detail", sa.JSON),
    # The group of an alert, until it is acknowledged.
    sa.Column("alert", sa.Text),
    sa.Index("events_alerts", "alert", "id", sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
    sa.Index("events_series", "series_key"),
    sa.Index("events_kind", "event", "at"),
    sa.Index("events_by_event", "event", "id"),
    sa.Index("events_by_actor", "actor", "id"),
)

# The series that an export or a search gave out.
disclosures = sa.Table(
    "disclosures",
    metadata,
    _series_key(primary_key=True),
    sa.Column("event_id", sa.BigInteger, sa.ForeignKey("events.id", ondelete="CASCADE"), primary_key=True),
    sa.Index("disclosures_by_event", "event_id"),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("node", sa.Text, primary_key=True),
    _required("seen_at", sa.Double),
)

# Each is about one result: the revision that the reader saw.
opinions = sa.Table(
    "opinions",
    metadata,
    _series_key(primary_key=True),
    sa.Column("reader", sa.Text, primary_key=True),
    _required("revision", sa.Integer),
    _required("verdict", sa.Text),
    _required("label", sa.Text),
    _required("diagnosis", sa.Text, ""),
    # Free text, which may name the patient. It is shown with its own case and goes nowhere else.
    _required("note", sa.Text, ""),
    _required("at", sa.Double),
    _required("settles", sa.Boolean, False),
)

# What follows from a series' opinions. The revision, verdict, reader and time are the latest one's.
feedback = sa.Table(
    "feedback",
    metadata,
    _series_key(primary_key=True),
    _required("revision", sa.Integer),
    _required("verdict", sa.Text),
    _required("agreement", sa.Text, "agreed"),
    # Null unless the readers agree, or it is settled.
    sa.Column("label", sa.Text),
    _required("diagnosis", sa.Text, ""),
    _required("reader", sa.Text),
    _required("at", sa.Double),
    sa.Column("library_case", sa.Text),
    # The library still has the case under an earlier diagnosis, or the patient from before a correction.
    _required("misfiled", sa.Boolean, False),
    sa.Index("feedback_recent", "at"),
    sa.Index("feedback_agreement", "agreement", "verdict", "label"),
)

# The diagnoses that administrators have added to the bundled ones.
terms = sa.Table("terms", metadata, sa.Column("term", sa.Text, primary_key=True))

# The series that `pull` has just asked for.
look_backs = sa.Table(
    "look_backs",
    metadata,
    sa.Column("series_uid", sa.Text, primary_key=True),
    sa.Column("study_uid", sa.Text, primary_key=True),
    _required("until", sa.Double, 0),
    # It is by C-MOVE, and nothing has yet shown that its images can be told from pushed ones.
    _required("moved", sa.Boolean, False),
    # One name on each line.
    sa.Column("destination", sa.Text),
    _required("associations", sa.Integer, 0),
)

# What `pull` has dealt with, by hashes of the UIDs. A series that was passed over has no other record.
pulled = sa.Table(
    "pulled",
    metadata,
    sa.Column("series_key", sa.Text, primary_key=True),
    # Empty where release 0.1.0 wrote the row.
    sa.Column("study_key", sa.Text, primary_key=True),
    _required("images", sa.Integer),
    _required("fetched", sa.Boolean),
)

# One row, which the spool repeats: a spool belongs to one database.
identity = sa.Table("identity", metadata, sa.Column("id", sa.Text, primary_key=True))

# Counts of the series whose records were deleted, so that a sender's mix of verdicts outlasts retention.
forgotten = sa.Table(
    "forgotten",
    metadata,
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("sender", sa.Text, primary_key=True),
    sa.Column("verdict", sa.Text, primary_key=True),
    _required("series", sa.Integer, 0),
)
