"""Many senders at once, each with its own title and its own port for results."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from tests import wire
from tests.faults import rig
from tests.traffic import Destination

FULL = {"senders": 64, "series_each": 3}
MUST_BE_ZERO = (
    "associations rejected or broken",
    "images refused",
    "to another sender",
    "lost",
    "duplicated",
    "wrong verdict",
    "objects lost",
    "crashes",
)


def send(node, destination, studies, all_open):
    counts = Counter()
    for study, _ in studies:
        try:
            with wire.Association(
                node.port, node.ae_title, destination.ae_title, study.objects
            ) as association:
                with suppress(threading.BrokenBarrierError):
                    all_open.wait(60)
                counts["images refused"] += sum(association.store(found) != 0 for found in study.objects)
                association.release()
        except OSError:
            counts["associations rejected or broken"] += 1
    return counts


def run(folder, seed, senders, series_each):
    rng, all_open = random.Random(seed), threading.Barrier(senders)
    counts = Counter(senders=senders, **dict.fromkeys(MUST_BE_ZERO, 0))
    with ExitStack() as stack:
        sent = {}
        for number in range(senders):
            lesions = [rng.random() < 0.3 for _ in range(series_each)]
            destination = stack.enter_context(Destination(f"SCANNER{number}"))
            sent[destination] = [(rig.template(lesion).fresh(), lesion) for lesion in lesions]
        node = stack.enter_context(rig.node_for(folder, sent, quiet_seconds=10))
        with ThreadPoolExecutor(senders) as pool:
            for found in pool.map(lambda pair: send(node, *pair, all_open), sent.items()):
                counts.update(found)
        rig.settle(node)
        for destination, studies in sent.items():
            counts.update(rig.count_results(destination, studies))
            counts["to another sender"] += len(destination.arrivals.keys() - {s.uid for s, _ in studies})
        counts["crashes"] = rig.count_crashes(node)
        rig.keep_log(node)
    return counts
