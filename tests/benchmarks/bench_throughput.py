"""Sustained series a second, from the first image sent to the last object received, against a plain script.

Two senders push series of 30 slices at 512×512 as fast as they are taken; half have a lesion. The script
does the paper's method, and the node its bundled model, which does more.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks.measure import interleave, show, show_ratio
from tests.benchmarks.servers import head_series, node_for, scratch, server
from tests.needs import free_port
from tests.traffic import Destination, Template, push
from tests.usage import wait_until_idle

SERIES, SENDERS, ROUNDS = 16, 2, 7
SCRIPT = Path(__file__).with_name("plain_script.py")


def contender(templates, pid, port, title, destination, last_kind):
    def series_a_second():
        studies = [templates[n % len(templates)].fresh() for n in range(SERIES)]
        start = time.perf_counter()
        with ThreadPoolExecutor(SENDERS) as senders:
            list(senders.map(lambda study: push(study.objects, port, title), studies))
        end = max(destination.wait_for(study, last_kind).at for study in studies)
        wait_until_idle(pid)
        return SERIES / (end - start)

    return series_a_second


def run():
    templates, port = [Template(head_series(lesion=lesion)) for lesion in (False, True)], free_port()
    # A last look at each series follows the quiet period. A short one keeps that work with its own contender.
    settings = {"quiet_seconds": 1}
    with (
        scratch() as folder,
        Destination() as destination,
        server([sys.executable, "-P", SCRIPT, port, destination.port, 2], port) as script,
        node_for(folder / "one", destination, objects=["report"], **settings) as one,
        node_for(folder / "all", destination, **settings) as default,
    ):
        contenders = {"plain script": contender(templates, script.pid, port, "PLAIN", destination, "report")}
        for name, node, last in (
            ("node, the SR alone", one, "report"),
            ("node, all objects", default, "key_image"),
        ):
            wait_until_idle(node.process.pid, 0.5)
            contenders[name] = contender(
                templates, node.process.pid, node.port, node.ae_title, destination, last
            )
        rates = interleave(contenders, ROUNDS)
    for name, values in rates.items():
        show(name, values, "series/s")
    for name in list(rates)[1:]:
        show_ratio(f"{name} / plain script", rates[name], rates["plain script"])
