"""From a volume in memory to its assessment, on one core and on two."""

import tracemalloc
from functools import partial

import cv2
from threadpoolctl import threadpool_limits

from dicom_cad.imaging.scan import Scan
from dicom_cad.imaging.sources import read_scans
from dicom_cad.simulator.head import Lesion, make_head
from dicom_cad.triage.assess import analyse, assess
from dicom_cad.triage.models import load_model
from tests.benchmarks.measure import interleave, seconds, show, show_ratio
from tests.needs import SHARED_DATA
from tests.validation.perturb import on_matrix, resliced

REAL = {
    "a real healthy head": "studies/philips-healthy",
    "a real tumour": "dicom/t2-enhanced-nema",
    "a real tumour of 190 mL": "volumes/brats/Brats18_CBICA_AQT_1.nii.gz",
}


def peak_bytes(scan, model):
    tracemalloc.start()
    assess(scan, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak + scan.volume.pixels.nbytes


def run():
    model, lesion = load_model(), Lesion("left")
    usual = make_head(1, lesion, matrix=(512, 512)).volume
    scans = {
        "30 slices of 512×512, with a lesion": Scan(usual),
        "300 slices of 512×512": Scan(resliced(usual, usual.heights[-1] / 299)),
        "30 slices of 256×256": Scan(make_head(1, lesion).volume),
        "30 slices of 1024×1024": Scan(make_head(1, lesion, matrix=(1024, 1024)).volume),
        "30 slices of 512×512, healthy": Scan(make_head(1, matrix=(512, 512)).volume),
    }
    for name, path in REAL.items():
        if (SHARED_DATA / path).exists():
            volume = next(read_scans(SHARED_DATA / path)).volume
            thirty = on_matrix(resliced(volume, volume.heights[-1] / 29), 512, 512)
            scans[f"30 slices of 512×512, {name}"] = Scan(thirty)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        contenders = {
            (name, cores): seconds(partial(analyse, scan, model, two_cores=cores == 2))
            for name, scan in scans.items()
            for cores in (1, 2)
        }
        times = interleave(contenders, 9)
    cv2.setNumThreads(threads)
    for (name, cores), values in times.items():
        show(f"Analysis of {name}, on {cores} of the cores", values, "ms", 1000)
    thirty, three_hundred, *_ = scans
    show_ratio("300 slices over 30, time", times[three_hundred, 1], times[thirty, 1])
    memory = [[peak_bytes(scans[name], model)] for name in (three_hundred, thirty)]
    show("Arrays for 30 slices, the volume included", memory[1], "MB", 1e-6)
    show_ratio("300 slices over 30, memory", *memory)
