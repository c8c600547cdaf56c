"""Small, large and unusual input through the node, each on a node of its own so that its memory shows."""

import copy
import time

from pydicom.uid import JPEG2000Lossless, generate_uid

from dicom_cad.simulator.head import make_head
from dicom_cad.simulator.study import StudyOptions, make_study
from tests import usage
from tests.benchmarks.measure import interleave, show
from tests.benchmarks.servers import head_series, node_for, scratch
from tests.traffic import Destination, Template, push


def large_study():
    """A T2 series of 30 images in the middle of 2,970 others, in series of 90."""
    study = make_study(make_head(1), StudyOptions())
    others = []
    for number in range(33):
        series_uid = generate_uid()
        for _ in range(90):
            image = copy.deepcopy(study.decoys[number % len(study.decoys)])
            image.SeriesInstanceUID, image.SOPInstanceUID = series_uid, generate_uid()
            others.append(image)
    return [*others[:1440], *study.t2, *others[1440:]]


CASES = {
    "15 slices, 512²": lambda: head_series(15),
    "30 slices, 512²": head_series,
    "300 slices, 512²": lambda: head_series(300),
    "30 slices, 1024²": lambda: head_series(side=1024),
    "30 slices, 512², JPEG 2000": lambda: head_series(transfer_syntax=JPEG2000Lossless),
    "30 frames, 512², Enhanced MR": lambda: head_series(enhanced=True),
    "3,000 images, 256², with one T2 series": large_study,
}


def measure(name, template, node, destination):
    pid = node.process.pid

    def once():
        study = template.fresh()
        usage.wait_until_idle(pid)
        start = time.perf_counter()
        released_at = push(study.objects, node.port, node.ae_title)
        destination.wait_for(study, "key_image")
        return released_at - start, destination.wait_for(study).at - released_at

    usage.wait_until_idle(pid, 0.3)
    with usage.PeakMemory(pid) as peak:
        once()
    sending, waiting = zip(*interleave({name: once}, rounds=3)[name], strict=True)
    show(f"{name}: ingest", sending, "ms", 1e3)
    show(f"{name}: release to SR", waiting, "ms", 1e3)
    verdicts = ", ".join(sorted({entry["verdict"] for entry in node.logged("judged")}))
    print(f"  {name}: peak sum of RSS {peak.mb:.0f} MB; {verdicts}")


def run():
    for name, make in CASES.items():
        template = Template(make())
        with scratch() as folder, Destination() as destination, node_for(folder, destination) as node:
            measure(name, template, node, destination)
