"""How soon the command and the node answer, and what a node with its console uses while nothing comes."""

import os
import subprocess
import sys
import time
from itertools import count

from tests import usage, wire
from tests.benchmarks.measure import interleave, seconds, show
from tests.benchmarks.servers import head_series, node_for, scratch
from tests.needs import free_port
from tests.running_node import eventually
from tests.traffic import Destination, Template, push

COMMAND = [sys.executable, "-m", "dicom_cad"]
ENVIRONMENT = os.environ | usage.AS_INSTALLED
IDLE_SECONDS = 20


def help_text():
    subprocess.run([*COMMAND, "--help"], env=ENVIRONMENT, check=True, capture_output=True)


def answers_echo(port):
    try:
        with wire.Association(port, "DICOM_CAD", "SCANNER") as association:
            return association.echo() == 0
    except ConnectionError:
        return False


def until_echo(data_dir):
    port = free_port()
    command = [
        *COMMAND,
        "serve",
        "--data-dir",
        data_dir,
        "--port",
        str(port),
        "--http-port",
        str(free_port()),
    ]
    start = time.perf_counter()
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE) as process:
        while not answers_echo(port):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        elapsed = time.perf_counter() - start
        process.kill()
        process.communicate()  # Returns when its children have followed it.
    return elapsed


def show_memory(when, node):
    processes = usage.family(node.process.pid)
    roles = ", ".join(f"{role} {usage.resident_mb(found):.0f}" for role, found in node.processes().items())
    print(f"  {when}, sum of RSS: {usage.resident_mb(processes):.0f} MB ({roles})")
    if sys.platform == "linux":
        print(f"  {when}, PSS: {usage.proportional_mb(processes):.0f} MB")


def run():
    with scratch() as folder, Destination() as destination:
        numbers = count()
        contenders = {
            "--help": seconds(help_text),
            "serve until an echo, first start": lambda: until_echo(folder / str(next(numbers))),
            "serve until an echo, restart": lambda: until_echo(folder / "0"),
        }
        for name, values in interleave(contenders).items():
            show(name, values, "s")

        with node_for(folder / "idle", destination, analyst_idle_seconds=5) as node:
            node.wait_for("console ready")
            usage.wait_until_idle(node.process.pid, 0.5)
            processes = usage.family(node.process.pid)
            before = usage.cpu_seconds(processes)
            time.sleep(IDLE_SECONDS)
            share = (usage.cpu_seconds(processes) - before) / IDLE_SECONDS
            print(f"  idle for {IDLE_SECONDS} s, all {len(processes)} processes: {share:.2%} of a core")
            show_memory("idle", node)
            study = Template(head_series()).fresh()
            released_at = push(study.objects, node.port, node.ae_title)
            show(
                "release to SR, with no analyst running", [destination.wait_for(study).at - released_at], "s"
            )
            destination.wait_for(study, "key_image")
            usage.wait_until_idle(node.process.pid)
            show_memory("idle just after a series of 30 × 512²", node)
            eventually(lambda: not node.processes()["analyst"])
            show_memory("idle again, once the analyst has ended", node)
