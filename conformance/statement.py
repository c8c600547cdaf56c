"""Reads the conformance statement, so that tests can hold the node to it."""

import re
from pathlib import Path

TEXT = Path(__file__).with_name("statement.md").read_text(encoding="utf-8")


def section(title):
    """From the heading with this title to the next heading."""
    return re.search(rf"^#+ [\d.]+ {re.escape(title)}\n(.*?)(?=^#|\Z)", TEXT, re.MULTILINE | re.DOTALL)[1]


def table(title):
    """The rows of a section's table, each by column."""
    lines = [line for line in section(title).splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def uids(title, column, value):
    return {row["UID"] for row in table(title) if row[column] == value}
