from pathlib import Path
from typing import Annotated

import typer


def demo(
    dicom_dir: Annotated[
        Path | None,
        typer.Argument(exists=True, help="DICOM files to push, in place of the synthetic heads."),
    ] = None,
) -> None:
    """Start a node and a simulated modality, push studies, and print the reports that come back."""
    from dicom_cad.cli.demonstration import demonstrate

    demonstrate(dicom_dir)
