"""Counters that each process of the node keeps. The console adds them up, with what the database knows."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from prometheus_client import Counter, Histogram

OBJECTS = Counter("dicom_cad_objects", "Objects offered to the node", ["sender", "outcome"])
ASSOCIATIONS = Counter("dicom_cad_associations", "Association requests", ["outcome"])
RESULTS = Counter("dicom_cad_results", "Results made", ["sender", "verdict"])
DELIVERIES = Counter("dicom_cad_delivery_attempts", "Attempts to send an object", ["destination", "outcome"])
RESTARTS = Counter("dicom_cad_restarts", "Processes that died and were replaced", ["process"])
ANALYSIS_SECONDS = Histogram(
    "dicom_cad_analysis_seconds", "From the files of a series to its readable report"
)

if sys.platform == "linux" and (_folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
    # The counters live in sparse mapped files, where touching a new page on a full disk is a SIGBUS.
    ASSOCIATIONS.labels("accepted")
    for _path in Path(_folder).glob(f"*_{os.getpid()}.db"):
        with suppress(OSError), _path.open("r+b") as _file:
            os.posix_fallocate(_file.fileno(), 0, _path.stat().st_size)
