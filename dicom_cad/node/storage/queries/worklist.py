"""The list of series: filtered, searched, ordered and paged."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import sqlalchemy as sa

from dicom_cad.node.storage import search
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.records import MESSAGE, Agreement, SeriesState
from dicom_cad.node.storage.tables import IS_LATEST, deliveries, feedback, results, series
from dicom_cad.node.storage.transitions import studies

GROUPS = ("abnormal", "undetermined", "pending", "normal", "skipped")
"""By urgency. A pending series has no verdict: it is still arriving, or has failed."""

_WORST_FIRST = ("parked", "waiting", "withheld", "delivered", "declined")
_MOST_EXACT = 1000
_IS_URGENT = sa.func.coalesce(series.c.priority, "") == "urgent"


class Filter(Protocol):
    """Which series are wanted, as the console's API describes it."""

    q: str
    verdict: Any
    sender: str | None
    days: int
    only: Any
    order: Any
    rows: Any


def page(store: Store, wanted: Filter, offset: int, limit: int) -> tuple[dict[str, int], list[str]]:
    """The number of series in each group, and the keys of one page."""
    conditions = _conditions(store, wanted)
    exact = _exact(store, wanted, conditions)
    first = [key for key, group in exact if wanted.verdict in (None, group)]
    keys, offset = first[offset : offset + limit], max(offset - len(first), 0)
    if exact:
        conditions.append(~_has_identifier(wanted.q))
    runs = [_is_in(group) for group in GROUPS] + [_is_in("abnormal") & _IS_URGENT]
    counted = (sa.select(sa.func.count()).select_from(series).where(run, *conditions) for run in runs)
    with store.engine.connect() as connection:
        *sizes, urgent = connection.execute(sa.select(*(one.scalar_subquery() for one in counted))).one()
        counts = dict(zip(GROUPS, sizes, strict=True))
        groups = [group for group in GROUPS if counts[group] and wanted.verdict in (None, group)]
        # The index holds each verdict's series by time, so no order here needs a sort.
        parts = [([_is_in(group)], counts[group]) for group in groups]
        if wanted.order == "newest":
            parts = [([_is_in(group) for group in groups], sum(counts[group] for group in groups))]
        elif urgent and "abnormal" in groups:
            parts[:1] = [([runs[-1]], urgent), ([runs[0] & ~_IS_URGENT], counts["abnormal"] - urgent)]
        for part, size in parts:
            if offset < size and (room := min(limit - len(keys), size - offset)):
                keys += connection.scalars(_newest_first(part, conditions).offset(offset).limit(room))
            offset = max(offset - size, 0)
    for _, group in exact:
        counts[group] += 1
    return counts, keys


def of_patient(store: Store, text: str) -> list[str]:
    """The series with exactly this patient ID or accession number or, failing that, with these words."""
    keys = sa.select(series.c.key).limit(10_000)
    words = _searched(text) or [sa.false()]
    found = store.rows(keys.where(_has_identifier(text))) or store.rows(keys.where(*words))
    return [row["key"] for row in found] or _named(store, text)


def every_key(store: Store, wanted: Filter) -> list[str]:
    """The keys of all pages, newest first."""
    runs = [_is_in(group) for group in GROUPS if wanted.verdict in (None, group)]
    return [row["key"] for row in store.rows(_newest_first(runs, _conditions(store, wanted)))]


def described(store: Store, keys: Sequence[str]) -> list[dict[str, Any]]:
    """The series in the order of the keys, each with its reader's label and the worst of its deliveries."""
    owed = sa.select(series.c.key, deliveries.c.state).where(
        series.c.key.in_(keys),
        deliveries.c.series_key == series.c.key,
        IS_LATEST,
        results.c.key == deliveries.c.result_key,
    )
    states = defaultdict(set)
    member = series.alias()
    said = sa.select(series.c.key, deliveries.c.state).where(
        series.c.key.in_(keys),
        studies.same_study(member, series),
        deliveries.c.series_key == member.c.key,
        deliveries.c.kind.concat("") == MESSAGE,
    )
    for row in store.rows(sa.union_all(owed, said)):
        states[row["key"]].add(row["state"])
    columns = (column for column in series.c if column is not series.c.pixels)
    model = sa.select(results.c.model).filter_by(series_key=series.c.key, revision=series.c.revision)
    query = sa.select(*columns, *feedback.c["label", "agreement"], model.scalar_subquery().label("model"))
    query = query.outerjoin(feedback).where(series.c.key.in_(keys))
    rows = {row["key"]: row for row in store.rows(query)}
    for key, row in rows.items():
        row["delivery"] = next((state for state in _WORST_FIRST if state in states[key]), None)
        row["reason"] = row["error"] if row["state"] == SeriesState.FAILED else row["reason"]
        row["received_at"] = row["last_at"]
    return [rows[key] for key in keys if key in rows]


def siblings(store: Store, keys: Sequence[str]) -> list[dict[str, Any]]:
    """The other series of these series' studies, the judged ones first. `of` is the key that was given."""
    own = series.alias()
    query = sa.select(own.c.key.label("of"), *series.c["key", "description", "state", "verdict", "priority"])
    others = query.where(own.c.key.in_(keys), studies.same_study(series, own), series.c.key != own.c.key)
    rows = store.rows(others.order_by(series.c.first_at))
    return sorted(rows, key=lambda row: row["verdict"] == "skipped")


def _has_identifier(text: str) -> sa.ColumnElement[bool]:
    return series.c.search_text.contains(search.whole(text), autoescape=True)


def _exact(store: Store, wanted: Filter, conditions: list[sa.ColumnElement[bool]]) -> list[tuple[str, str]]:
    """The key and group of each series whose ID or accession number is the whole query. These come first."""
    if not wanted.q.strip():
        return []
    query = sa.select(*series.c["key", "verdict", "last_at"]).where(_has_identifier(wanted.q), *conditions)
    rows = [
        row for row in store.rows(query.limit(_MOST_EXACT + 1)) if (row["verdict"] or "pending") in GROUPS
    ]
    rows.sort(key=lambda row: -row["last_at"])
    found = [(row["key"], row["verdict"] or "pending") for row in rows]
    found.sort(key=lambda one: wanted.order == "urgent" and GROUPS.index(one[1]))
    # An ID that so many share is a placeholder.
    return found if len(found) <= _MOST_EXACT else []


def _is_in(group: str) -> sa.ColumnElement[bool]:
    return series.c.verdict == (None if group == "pending" else group)


def _newest_first(
    runs: list[sa.ColumnElement[bool]], conditions: list[sa.ColumnElement[bool]]
) -> sa.CompoundSelect[Any]:
    parts = (sa.select(series.c.key, series.c.last_at).where(run, *conditions) for run in runs)
    return sa.union_all(*parts).order_by(sa.desc("last_at"), sa.desc("key"))


def _conditions(store: Store, wanted: Filter) -> list[sa.ColumnElement[bool]]:
    named = _named(store, wanted.q)
    conditions: list[sa.ColumnElement[bool]] = [series.c.key.in_(named)] if named else _searched(wanted.q)
    if wanted.days and not conditions:
        conditions.append(series.c.last_at > time.time() - wanted.days * 24 * 3600)
    # What needs attention may be any series of a study.
    if wanted.rows == "studies" and not named and wanted.only in (None, "unreviewed"):
        conditions.append(series.c.leads.is_(True))
    # As expressions, or SQLite would take their own indexes, read each row, and sort.
    sender, key = series.c.sender.concat(""), series.c.key.concat("")
    if wanted.sender:
        conditions.append(sender == wanted.sender)
    match wanted.only:
        case "reviewed":
            conditions.append(series.c.keep.is_(True))
        case "unreviewed":
            outdated = sa.select(feedback.c.series_key).filter_by(agreement=Agreement.OUTDATED)
            conditions += [series.c.verdict != "skipped", series.c.keep.is_(False) | key.in_(outdated)]
        case "disputed" | "outdated":
            conditions.append(key.in_(sa.select(feedback.c.series_key).filter_by(agreement=wanted.only)))
        case "failed":
            failed = series.alias()
            conditions.append(key.in_(sa.select(failed.c.key).where(failed.c.state == SeriesState.FAILED)))
        case "waiting" | "parked":
            conditions.append(key.in_(sa.select(deliveries.c.series_key).filter_by(state=wanted.only)))
    return conditions


def _named(store: Store, text: str) -> list[str]:
    if not (text := text.replace("\0", "").strip()):
        return []
    named = sa.select(series.c.key).where((series.c.key == text) | (series.c.series_uid == text))
    return [row["key"] for row in store.rows(named.limit(10_000))]


def _searched(text: str) -> list[sa.ColumnElement[bool]]:
    return [
        sa.or_(*(series.c.search_text.contains(one, autoescape=True) for one in sorted(spellings)))
        for spellings in search.spellings(text)
    ]
