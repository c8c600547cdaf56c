"""`python -m tests.benchmarks [TOPIC...]` runs the `run()` of each `bench_TOPIC.py`."""

import importlib
import sys
from pathlib import Path

import pytest

if __name__ == "__main__":
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No benchmark named {', '.join(sorted(unknown))}. There are: {', '.join(known)}")
    print("Figures are medians, with the least and the greatest in brackets.")
    for topic in sys.argv[1:] or known:
        print(topic, flush=True)
        try:
            importlib.import_module(f"tests.benchmarks.bench_{topic}").run()
        except pytest.skip.Exception as reason:
            print(f"  skipped: {reason}")
