"""dicom-cad library"""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dicom_cad.cli.learning_options import progress_display
from dicom_cad.errors import DicomCadError

app = typer.Typer(
    help="Keep a library of diagnosed cases, and find look-alikes in it.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


class Descriptor(StrEnum):
    LESION = "lesion"
    ZERNIKE = "zernike"
    SIFT = "sift"
    HARRIS = "harris"


class Classifier(StrEnum):
    KERNEL = "kernel"
    ELM = "elm"
    DNN = "dnn"


class Distance(StrEnum):
    EUCLIDEAN = "euclidean"
    CITYBLOCK = "cityblock"
    COSINE = "cosine"


Manifests = Annotated[
    list[Path],
    typer.Argument(
        metavar="MANIFEST...",
        help="CSV files with a diagnosis column, or folders that hold one folder a diagnosis.",
    ),
]
Folder = Annotated[Path, typer.Option("--library", metavar="DIR", help="The library's folder.")]
Model = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A regional model to find lesions, in place of the bundled one."),
]
Metric = Annotated[Distance, typer.Option(case_sensitive=False, help="How descriptors are compared.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


@app.command()
def add(
    manifests: Manifests,
    folder: Folder,
    descriptor: Annotated[
        Descriptor | None, typer.Option(case_sensitive=False, help="For a new library. Default: lesion.")
    ] = None,
    classifier: Annotated[
        Classifier | None,
        typer.Option(case_sensitive=False, help="For a new library. Default: kernel for lesion, else elm."),
    ] = None,
    model: Model = None,
    relabel: Annotated[
        bool, typer.Option("--relabel", help="Change the diagnosis of cases already there.")
    ] = False,
) -> None:
    """Add cases, creating the library if need be. It is safe to interrupt and to repeat."""
    from dicom_cad.learning.manifest import read_manifests
    from dicom_cad.retrieval.library import Library
    from dicom_cad.retrieval.sources import add_entries

    entries = read_manifests(manifests, need="diagnosis")
    library = Library.open_or_create(folder, descriptor, classifier, model)
    with progress_display() as progress:
        tally = add_entries(library, entries, relabel, progress)
    print(f"Added {tally.added}; {tally.known} already there. The library holds {len(library)}.")
    if tally.unnamed:
        print(f"No patient is named for {tally.unnamed} of them, so each counts as a patient of its own.")
    _finish(tally.failures, "could not be added")


@app.command()
def search(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="DICOM, NIfTI or pictures.")],
    folder: Folder,
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="How many patients to show.")] = 5,
    patient: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Whose pictures or volumes these are, as the manifest names them."),
    ] = None,
    distance: Metric = Distance.EUCLIDEAN,
    picture: Annotated[
        Path | None,
        typer.Option("--picture", "--out", metavar="FILE.png", help="Draw each query beside its matches."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find look-alikes. Each patient comes once, and the query's own patient never."""
    if picture and picture.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise typer.BadParameter("must end in .png or .jpg", param_hint="--picture")

    from dicom_cad.retrieval import sheet, wording
    from dicom_cad.retrieval.library import Library
    from dicom_cad.retrieval.sources import search_path

    library = Library(folder)
    if not len(library):
        raise DicomCadError(f"The case library in {folder} is empty.")
    failures = []
    rows: list[list[sheet.Tile]] = []
    for path in paths:
        for found in search_path(library, path, k, patient, distance):
            if found.error:
                failures.append(f"{found.title}: {found.error}")
            if as_json:
                print(json.dumps(found.to_json()), flush=True)
            elif not found.error:
                print(*wording.match_lines(found), "", sep="\n", flush=True)
            if picture and found.key_slice:
                rows.append(
                    sheet.row(library, found.key_slice.thumbnail(), f"Query {len(rows) + 1}", found.matches)
                )
    if not as_json:
        print(wording.NOTICE)
    if picture and rows:
        sheet.write_sheet(picture, rows)
    _finish(failures, "could not be searched")


@app.command("list")
def list_cases(folder: Folder, as_json: AsJson = False) -> None:
    """List the cases, newest first."""
    from dicom_cad.retrieval import wording
    from dicom_cad.retrieval.library import Library

    library = Library(folder)
    cases = library.cases()
    for line in (
        (json.dumps(vars(case)) for case in cases) if as_json else wording.case_lines(cases, library.recipe)
    ):
        print(line)


@app.command()
def remove(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID...", help="A case, or a pseudonym for all of a patient's cases."),
    ],
    folder: Folder,
) -> None:
    """Remove cases, and all that was learned from them."""
    from dicom_cad.retrieval.library import Library

    library = Library(folder)
    print(f"Removed {library.remove(*ids)}. The library holds {len(library)}.")


@app.command()
def evaluate(
    manifests: Manifests,
    diagnoses: Annotated[
        list[str] | None,
        typer.Option("--diagnosis", metavar="NAME", help="Keep only this diagnosis. Repeatable."),
    ] = None,
    descriptors: Annotated[
        list[Descriptor] | None,
        typer.Option("--descriptor", case_sensitive=False, help="Only this one. Repeatable."),
    ] = None,
    distance: Metric = Distance.EUCLIDEAN,
    model: Model = None,
    as_json: AsJson = False,
) -> None:
    """Compare the descriptors and classifiers, by patient and by slice."""
    from dicom_cad.learning.manifest import read_manifests
    from dicom_cad.retrieval import evaluation, wording

    entries = evaluation.chosen_entries(read_manifests(manifests, need="diagnosis"), diagnoses or ())
    names = [name.value for name in Descriptor if name in (descriptors or Descriptor)]
    with progress_display() as progress:
        cases = evaluation.describe_entries(entries, names, model, progress)
        rows = evaluation.evaluate(cases, distance.value, progress)
    if unnamed := sum(not case.patient for case in cases):
        print(
            f"No patient is named for {unnamed} cases, so there is no split by patient. Figures by slice "
            "flatter a search, which then finds the same patient again.",
            file=sys.stderr,
        )
    print(*(map(json.dumps, rows) if as_json else wording.evaluation_lines(rows)), sep="\n")


def _finish(failures: list[str], what: str) -> None:
    if failures:
        raise DicomCadError("\n  ".join([f"{len(failures)} {what}:", *failures]))
