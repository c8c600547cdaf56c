"""Puts the subcommands together. Each imports what it uses when it runs, so that --help is instant."""

import importlib
import importlib.util
import sys

import typer

from dicom_cad.errors import DicomCadError

COMMANDS = (
    "demo",
    "serve",
    "check",
    "status",
    "retry",
    "pull",
    "predict",
    "simulate",
    "train",
    "evaluate",
    "wavelets",
)

app = typer.Typer(
    help="Triage of axial T2 brain MR over DICOM. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for name in COMMANDS:
    if importlib.util.find_spec(f"dicom_cad.cli.{name}"):
        app.command(name)(getattr(importlib.import_module(f"dicom_cad.cli.{name}"), name))
if importlib.util.find_spec("dicom_cad.cli.library"):
    app.add_typer(importlib.import_module("dicom_cad.cli.library").app, name="library")


def main() -> None:
    try:
        app()
    except (DicomCadError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
