"""From the sender's release to the readable SR on the destination's disk, for 30 slices of 512×512.

The sender is as fast as the receiver lets it be, which leaves the least time to work ahead. Rounds
alternate between a healthy head and one with a lesion, and each starts with the machine idle.
"""

import sys
import time
from itertools import cycle

import numpy as np

from tests.benchmarks import router
from tests.benchmarks.measure import interleave, show, show_ratio
from tests.benchmarks.servers import head_series, node_for, scratch
from tests.traffic import Destination, Template, push
from tests.usage import PeakMemory, proportional_mb, resident_mb, wait_until_idle

ROUNDS = 30
MORE_ROUNDS = 70
"""For the node alone, so that its 99th percentile rests on a hundred series."""


def contender(templates, port, title, destination, then=lambda: None):
    turns = cycle(templates)

    def once():
        study = next(turns).fresh()
        start = time.perf_counter()
        released_at = push(study.objects, port, title)
        stored_at = destination.wait_for(study).at
        destination.wait_for(study, "key_image")
        then()
        return stored_at - released_at, stored_at - start

    return once


def run():
    heads = [head_series(lesion=lesion) for lesion in (False, True)]
    as_mr = [Template(images) for images in heads]
    as_ct = [Template(router.as_ct(images)) for images in heads]
    with (
        scratch() as folder,
        Destination(folder=folder) as destination,
        router.router(folder, destination) as router_port,
        node_for(folder / "node", destination) as node,
    ):
        pid = node.process.pid
        wait_until_idle(pid, 0.5)
        ours = contender(as_mr, node.port, node.ae_title, destination, lambda: wait_until_idle(pid, 0.03))
        theirs = contender(as_ct, router_port, router.AE_TITLE, destination)
        pairs = interleave({"node": ours, "dicom-ai-router": theirs}, ROUNDS)
        pairs["node"] += [ours() for _ in range(MORE_ROUNDS)]
        verdicts = sorted({entry["verdict"] for entry in node.logged("judged")})
        print(f"  the node's verdicts: {', '.join(verdicts)}")

        waits = {name: [wait for wait, _ in values] for name, values in pairs.items()}
        for name, values in waits.items():
            show(f"release to SR: {name}", values, "ms", 1e3)
            print(f"  release to SR: {name}, p99 of {len(values)}: {np.percentile(values, 99) * 1e3:.0f} ms")
            show(f"first image to SR: {name}", [whole for _, whole in pairs[name]], "ms", 1e3)
        show_ratio("release to SR: dicom-ai-router / node", waits["dicom-ai-router"], waits["node"][:ROUNDS])
        tails = {name: np.percentile(values, 99) for name, values in waits.items()}
        print(f"  p99: dicom-ai-router / node: {tails['dicom-ai-router'] / tails['node']:.3g} times")

        # In rounds of their own, since sampling takes CPU.
        measures = {"sum of RSS": resident_mb} | ({"PSS": proportional_mb} if sys.platform == "linux" else {})
        for name, measure in measures.items():
            with PeakMemory(pid, measure) as peak:
                for _ in range(4):
                    ours()
            print(f"  the node's peak memory, console on, {name}: {peak.mb:.0f} MB")
