import json
import logging
import os
import sys
from collections import Counter
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from dicom_cad import loading
from dicom_cad.cli import node_options as shared
from dicom_cad.cli.node_options import Config, DataDir, Title

if TYPE_CHECKING:
    from dicom_cad.node.pull.look_back import LookBack
    from dicom_cad.node.site.selection import Selection


class Method(StrEnum):
    AUTO = "auto"
    GET = "get"
    MOVE = "move"


def pull(
    peer: Annotated[str, typer.Argument(help="The archive: a peer's name, or AET@HOST:PORT.")],
    day: shared.Day = None,
    since: shared.Since = None,
    until: shared.Until = None,
    accession: shared.Accessions = None,
    sheet: shared.SheetFile = None,
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="C-GET or C-MOVE. auto takes C-GET if it is offered.")
    ] = Method.AUTO,
    send: Annotated[
        bool, typer.Option("--send", help="Send the results to the archive, or its send_to.")
    ] = False,
    every_series: Annotated[
        bool, typer.Option("--every-series", help="Fetch every MR series, and let the node select.")
    ] = False,
    associations: Annotated[
        int, typer.Option(min=1, max=8, help="How many studies to fetch at once, each on an association.")
    ] = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be fetched.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each series.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    ae_title: Title = None,
) -> None:
    """Look back over an archive: fetch its axial T2 series for the node. Run it again to resume."""
    with loading.libraries():
        loading.pydicom_for_headers()
        from pydicom.config import disable_value_validation

        from dicom_cad.errors import DicomCadError
        from dicom_cad.imaging.dicom.dicom_file import silence_pydicom
        from dicom_cad.node.associations import PeerError
        from dicom_cad.node.config.settings import load_settings
        from dicom_cad.node.pull.fetching import Options
        from dicom_cad.node.pull.look_back import LookBack, archive_named
        from dicom_cad.node.storage.database import DatabaseDown

    if not (wanted := shared.selection(day, since, until, accession, sheet)):
        raise typer.BadParameter("give --date, --since, --accession or --sheet.")
    os.umask(0o077)
    silence_pydicom()
    logging.disable()
    settings = load_settings(config, data_dir=data_dir, ae_title=ae_title)
    archive = archive_named(settings, peer)
    look_back = LookBack(settings, archive, Options(method.value, send, dry_run, every_series, associations))
    try:
        # Its only outcome would be a warning, and those are silenced.
        with disable_value_validation():
            studies, outcomes = _run(look_back, wanted, bool(sheet), as_json)
    except PeerError as error:
        raise DicomCadError(f"Cannot pull from {archive.name}: {error}") from None
    except DatabaseDown:
        raise DicomCadError("The database is unreachable or full. Run the command again to resume.") from None

    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    lines = [f"MR studies found: {studies}." + (f" Series: {counts}." if counts else "")]
    if (outcomes["fetched"] or outcomes["already here"]) and not dry_run:
        sent = look_back.sends
        lines.append(
            f"Results go to {', '.join(archive.destinations)}."
            if sent
            else "Results stay on the node: see its console."
        )
        if send and not sent:
            lines.append("Nothing is sent in shadow mode. Once it is off, run this command again.")
        if not look_back.node_is_running:
            lines.append("No node is running. `dicom-cad serve` will judge what was fetched.")
    print("\n".join(lines), file=sys.stderr if as_json else sys.stdout)
    if outcomes["failed"]:
        raise DicomCadError("Not everything was fetched. Run the command again to resume.")


def _run(look_back: LookBack, wanted: Selection, is_sheet: bool, as_json: bool) -> tuple[int, Counter[str]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from dicom_cad.node.pull.search import queries

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    outcomes, studies = Counter[str](), dict[str, None]()
    with Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        total = len(queries(wanted))
        answers = progress.track(look_back.studies(wanted), total, description="Queries")
        for number, (found, problem) in enumerate(answers, 1):
            studies |= dict.fromkeys(found)
            which = f"{'Accession number' if wanted.rows else 'Query'} {number} of {total}"
            which = f"Row {wanted.rows[number - 1].number}" if is_sheet else which
            if problem:
                outcomes["failed"] += 1
                console.print(f"{which} may lack studies: {problem}.")
            elif wanted.rows and not found:
                console.print(f"{which} has no MR study.")
        fetched = progress.track(look_back.fetch(studies), len(studies), description="Studies")
        for number, steps in enumerate(fetched, 1):
            for step in steps:
                outcomes[step.outcome] += 1
                if as_json:
                    print(json.dumps(vars(step)), flush=True)
                elif step.outcome != "passed over":
                    line = f"{step.outcome} {step.series_uid or step.study_uid}  {step.reason}".rstrip()
                    console.print(f"Study {number} of {len(studies)}: {line}")
    return len(studies), outcomes
