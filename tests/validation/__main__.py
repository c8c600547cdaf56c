import argparse
from importlib import import_module
from pathlib import Path

parser = argparse.ArgumentParser(
    prog="python -m tests.validation", description="Measures the regional model."
)
parser.add_argument("study", choices=["external", "volumes", "controls", "refusals"])
parser.add_argument("data", type=Path, help="the folder of the manifests")
arguments = parser.parse_args()
import_module(f"tests.validation.{arguments.study}").run(arguments.data)
