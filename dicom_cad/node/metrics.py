"""Counters that each process of the node keeps. The console adds them up, with what the database knows."""

from prometheus_client import Counter, Histogram

OBJECTS = Counter("dicom_cad_objects", "Objects offered to the node", ["sender", "outcome"])
ASSOCIATIONS = Counter("dicom_cad_associations", "Association requests", ["outcome"])
RESULTS = Counter("dicom_cad_results", "Results made", ["sender", "verdict"])
DELIVERIES = Counter("dicom_cad_delivery_attempts", "Attempts to send an object", ["destination", "outcome"])
RESTARTS = Counter("dicom_cad_restarts", "Processes that died and were replaced", ["process"])
ANALYSIS_SECONDS = Histogram(
    "dicom_cad_analysis_seconds", "From the files of a series to its readable report"
)
