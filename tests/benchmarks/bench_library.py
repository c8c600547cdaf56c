"""The case library: one query at the paper's size, a search among 100,000, and the commands."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import psutil

from dicom_cad.imaging.scan import Scan
from dicom_cad.retrieval import store
from dicom_cad.retrieval.identity import Identity
from dicom_cad.retrieval.library import Library
from dicom_cad.retrieval.ranking import DISTANCES
from dicom_cad.simulator.head import Lesion, make_head
from dicom_cad.triage.assess import analyse
from dicom_cad.triage.models import load_model
from tests.benchmarks.measure import interleave, seconds, show
from tests.retrieval.heads import picture, scan

KINDS = ("glioma", "metastasis", "meningioma", "infarct", "cyst")


def slice_of(side):
    query = scan("glioma", 9)
    pixels = cv2.resize(query.volume.pixels[0], (side, side))[None]
    return Scan(replace(query.volume, pixels=pixels))


def grown(folder, size, descriptor):
    """Ten real cases, and jittered copies of their descriptors, five to a patient."""
    library = Library.open_or_create(folder, descriptor)
    cases = [library.add(scan(kind, seed), kind, learn=False)[0] for kind in KINDS for seed in range(2)]
    random = np.random.default_rng(0)
    with store.transaction(folder, write=True) as held:
        values = np.array([held.descriptor(case.case_id) for case in cases])
        spread = values.std(axis=0)
        for row in range(len(cases), size):
            patient = f"{row // 5:012x}"
            identity = Identity(f"{row:016x}", (patient,), (patient,), ())
            jittered = values[row // 5 % 10] + spread * random.standard_normal(len(spread), np.float32)
            held.insert(identity, cases[row // 5 % 10].diagnosis, jittered, b"")
            held.link(identity)
    library.learn()
    return library


def report(contenders, rounds):
    timed = interleave({name: seconds(action) for name, action in contenders.items()}, rounds)
    for name, values in timed.items():
        show(name, values, "ms", 1000)


def command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "dicom_cad", "library", *arguments], check=True, capture_output=True
    )


def search_large(folder):
    """In a process of its own, so that its memory is the search's alone."""
    library, query = Library(folder), slice_of(256)
    assessment = analyse(query, load_model())
    show("100,000 cases: loading, once", [seconds(library.warm)()], "s")
    report(
        {
            f"100,000 cases: search after the verdict, {name}": partial(
                library.similar, query, assessment, distance=name
            )
            for name in DISTANCES
        },
        20,
    )
    report({"100,000 cases: from pixels, with the model's run": partial(library.similar, query)}, 20)
    memory = psutil.Process().memory_info()
    peak = getattr(memory, "peak_wset", memory.rss)
    if (status := Path("/proc/self/status")).exists():
        peak = 1024 * int(status.read_text(encoding="utf-8").split("VmHWM:")[1].split()[0])
    show("100,000 cases: peak memory of the process", [peak], "MB", 1e-6)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paper, lesion = (grown(folder / descriptor, 1000, descriptor) for descriptor in ("zernike", "lesion"))
        small, large, noise = slice_of(256), slice_of(1024), count(1)
        report(
            {
                "1,000 cases, Zernike and ELM: a slice at 256²": lambda: paper.similar(small),
                "the same at 1024²": lambda: paper.similar(large),
            },
            100,
        )
        report(
            {"1,000 cases, lesion: a slice at 256², with the model's run": lambda: lesion.similar(small)}, 20
        )
        for slices, side in ((15, 256), (30, 512), (300, 256)):
            series = Scan(make_head(1, Lesion(), slices=slices, matrix=(side, side)).volume)
            assessment = analyse(series, load_model())
            name = f"in the node, after the verdict: {slices} slices at {side}²"
            report({name: partial(lesion.similar, series, assessment)}, 5)
        report(
            {"adding one case and learning again": lambda: lesion.add(scan(noise=next(noise)), "glioma")}, 3
        )

        for row in range(100):
            path = folder / "cases" / KINDS[row % 5] / f"{row}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), cv2.resize(picture(KINDS[row % 5], row % 2), (512 + row, 512 + row)))
        start = time.perf_counter()
        command("add", folder / "cases", "--library", folder / "added")
        show("library add, 100 pictures at 512², from cold", [time.perf_counter() - start], "s")
        report(
            {
                "library search of a picture, from cold": lambda: command(
                    "search", path, "--library", lesion.folder
                )
            },
            3,
        )

        grown(folder / "large", 100_000, "lesion")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            child.submit(search_large, folder / "large").result()
