"""One head as 30 and as 300 slices: ten times the images may cost ten times as much, and no more."""

import time
from statistics import median

from dicom_cad.simulator.head import Lesion, make_head
from dicom_cad.simulator.study import make_series
from tests import usage
from tests.faults import rig
from tests.traffic import Destination, Template

FULL = {"side": 512, "rounds": 5}
MUST_BE_ZERO = ("ratios over ten", "wrong verdict")


def cost(node, destination, study):
    pid = node.process.pid
    usage.wait_until_idle(pid)
    start, cpu = time.perf_counter(), usage.cpu_seconds(usage.family(pid))
    with usage.PeakMemory(pid) as peak:
        report = rig.round_trip(node, destination, study)
    return {
        "seconds from the first image to the report": report.at - start,
        "seconds of CPU": usage.cpu_seconds(usage.family(pid)) - cpu,
        "MB at the peak": peak.mb,
        "verdict": report.verdict,
    }


def run(folder, seed, side, rounds):
    templates = [
        Template(make_series(make_head(seed, Lesion(side="left"), slices=slices, matrix=(side, side)).volume))
        for slices in (30, 300)
    ]
    with Destination() as destination, rig.node_for(folder, [destination], analysts=1) as node:
        usage.wait_until_idle(node.process.pid, 0.5)
        at_rest = usage.resident_mb(usage.family(node.process.pid))
        # The small ones first: memory that a large series has used is not always given back.
        costs = [[cost(node, destination, template.fresh()) for _ in range(rounds)] for template in templates]
    counts = {"wrong verdict": sum(one.pop("verdict") != "abnormal" for size in costs for one in size)}
    counts |= {"ratios over ten": 0, "MB at rest": round(at_rest)}
    for measure in costs[0][0]:
        small, large = (median(one[measure] for one in size) for size in costs)
        counts[measure] = {
            "30 slices": round(small, 2),
            "300": round(large, 2),
            "ratio": round(large / small, 1),
        }
        counts["ratios over ten"] += large > 10 * small
    return counts
