"""`dicom-cad predict`."""

import json
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from dicom_cad import loading
from dicom_cad.cli.learning_options import progress_display


def predict(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...",
            help="DICOM folders, files or ZIPs, volumes such as NIfTI, BIDS folders, or pictures.",
        ),
    ],
    model: Annotated[Path | None, typer.Option(help="A model file, in place of the bundled model.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each result.")] = False,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Write the DICOM results here.")] = None,
    library: Annotated[
        Path | None, typer.Option(metavar="DIR", help="List the most similar cases of this case library.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write a table with a row for each result.")
    ] = None,
    masks: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write NIfTI masks and probability maps here.")
    ] = None,
    prior: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Compare with this earlier study of the same patient.")
    ] = None,
    objects: Annotated[
        str | None, typer.Option(metavar="NAMES", help="What --out writes, such as report,segmentation.")
    ] = None,
) -> None:
    """Assess each series, volume or picture. With --csv or --masks, a stopped run resumes when repeated."""
    with loading.libraries():
        from dicom_cad.cohort import running, table
        from dicom_cad.cohort.jobs import plan
        from dicom_cad.cohort.journal import open_journal
        from dicom_cad.cohort.work import Request, prepare
        from dicom_cad.learning.spreadsheet import csv_rows, csv_text
        from dicom_cad.reports.dicom.options import kinds_named
        from dicom_cad.triage.assessment import RESEARCH_USE

    if objects and not out:
        raise typer.BadParameter("--objects needs --out")
    request = Request(model, library, out, masks, prior, kinds_named(objects.split(",")) if objects else ())
    prepare.cache_clear()
    prepare(request)
    failed = shown = False
    with ExitStack() as stack:
        # On a terminal the results themselves scroll past, and a bar would be drawn over them.
        progress = stack.enter_context(progress_display(bars=not sys.stdout.isatty()))
        jobs = plan(paths, progress, whole_studies=out is not None)
        record = csv.with_name(f".{csv.name}.progress") if csv else masks and masks / ".progress"
        journal = stack.enter_context(open_journal(record, request)) if record else None
        sheet = None
        if csv:
            sheet = stack.enter_context(csv.open("w", 1, "utf-8-sig", "backslashreplace", newline=""))
            sheet.write(csv_text(table.COLUMNS, []))
        for done, outcome in enumerate(stack.enter_context(closing(running.run(jobs, request, journal))), 1):
            if sheet:
                sheet.write(csv_rows(table.rows(outcome)))
            for result in outcome["results"]:
                print(json.dumps(result["values"]) if as_json else result["text"], flush=True)
                shown = not as_json
            if outcome["error"]:
                print(f"Error: {outcome['error']}", file=sys.stderr)
                failed = True
            if len(jobs) >= running.COHORT_JOBS:
                progress("Assessing", done, len(jobs))
    if shown:
        print(f"\n{RESEARCH_USE}")
    raise typer.Exit(int(failed))
