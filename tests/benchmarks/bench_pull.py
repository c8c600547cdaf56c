"""A look-back over Orthanc by C-GET: `pull`, and DCMTK's getscu fetching the same studies whole.

No node is running, so `pull` is timed without the analysis. Times include the start of each command.
"""

import copy
import itertools
import os
import subprocess
import sys

from pydicom.uid import generate_uid

from dicom_cad.node.config.settings import load_settings
from dicom_cad.node.storage import data_dir, schema
from dicom_cad.node.storage.database import Store
from dicom_cad.simulator.head import make_head
from dicom_cad.simulator.study import StudyOptions, make_study
from tests.benchmarks.measure import interleave, seconds, show, show_ratio
from tests.benchmarks.servers import scratch
from tests.needs import program
from tests.orthanc import Orthanc
from tests.usage import AS_INSTALLED

CELLS = [(8, 0), (64, 0), (16, 240)]
"""Studies, and the images added to each one's other series: a brain protocol has a 3D T1 and diffusion."""


def run():
    for cell in CELLS:
        compare(*cell)


def more_of(image, count):
    for number in range(count):
        other = copy.deepcopy(image)
        other.SOPInstanceUID = other.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        other.InstanceNumber = 100 + number
        yield other


def compare(count, added):
    head, options, numbers = make_head(), StudyOptions(), itertools.count()
    studies = [make_study(head, options) for _ in range(count)]
    images = len(studies[0].datasets) + added
    print(f"  {count} studies of {images} images, {len(studies[0].t2)} of them axial T2")
    environment = os.environ | AS_INSTALLED | {"TCP_NODELAY": "1"}
    with scratch() as folder, Orthanc(folder, callers=["DICOM_CAD"], dicomweb=False) as pacs:
        pacs.upload(dataset for study in studies for dataset in study.datasets)
        pacs.upload(image for study in studies for image in more_of(study.decoys[4], added))

        def timed(*command):
            quiet = {"check": True, "capture_output": True, "env": environment}
            return seconds(lambda: subprocess.run(list(map(str, command)), **quiet))()

        def pull(data):
            archive, day = f"ORTHANC@127.0.0.1:{pacs.dicom_port}", f"{options.moment:%Y-%m-%d}"
            return timed(
                sys.executable, "-m", "dicom_cad", "pull", archive, "--date", day, "--data-dir", data
            )

        def first_pull():
            data = folder / f"data{next(numbers)}"
            data_dir.create(data)
            schema.migrate(Store(load_settings(data_dir=data)))
            return pull(data)

        def getscu():
            uids = "\\".join(study.t2[0].StudyInstanceUID for study in studies)
            keys = "-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={uids}"
            call = "-aet", "DICOM_CAD", "-aec", "ORTHANC", "127.0.0.1", pacs.dicom_port
            return timed(program("getscu"), "-S", "-od", folder, *keys, *call)

        times = interleave(
            {"pull": first_pull, "pull again": lambda: pull(folder / "data0"), "getscu": getscu}, 3
        )
        for name, values in times.items():
            show(name, values, "s")
        show_ratio("getscu / pull", times["getscu"], times["pull"])
