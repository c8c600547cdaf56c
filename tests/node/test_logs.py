import json
import subprocess
import sys

NOISY = """
import logging, threading, warnings
from dicom_cad.node.logs import log_failure, start_logging
start_logging("test")
logging.getLogger("pydicom").error("bad value Secret^Name")
logging.getLogger("dbos").error("row %s", "Secret^Name", exc_info=KeyError("Secret^Name"))
logging.getLogger("other").warning("Secret^Name")
warnings.warn("Secret^Name")
log_failure("ours", FileNotFoundError(2, "No such file", "/Secret^Name"))
thread = threading.Thread(target=lambda: int("Secret^Name"))
thread.start()
thread.join()
raise ValueError("Secret^Name")
"""


def test_what_libraries_and_exceptions_quote_stays_out_of_the_log():
    log = subprocess.run([sys.executable, "-c", NOISY], capture_output=True, text=True).stderr
    assert "Secret" not in log
    events = [json.loads(line)["event"] for line in log.splitlines()]
    assert events == ["library message", "library message", "ours", "thread crashed", "crashed"]
