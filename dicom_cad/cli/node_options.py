"""The options by which a command finds its node."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None, typer.Option(envvar="DICOM_CAD_CONFIG", metavar="FILE", help="The TOML settings file.")
]
DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where the node keeps its data.  [default: dicom-cad-data]")
]
Port = Annotated[
    int | None, typer.Option(min=1, max=65535, metavar="N", help="DICOM port.  [default: 11112]")
]
Title = Annotated[str | None, typer.Option(metavar="AET", help="The node's AE title.  [default: DICOM_CAD]")]
Peers = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AET@HOST:PORT", help="A sender to admit, and where its results go. May be repeated."
    ),
]
Model = Annotated[Path | None, typer.Option(metavar="FILE", help="A model file in place of the bundled one.")]
