"""Other people's validators. Each gives the errors it found, so an empty list is a pass."""

import os
import re
import subprocess
from pathlib import Path

from tests.needs import missing, program

PIXELMED = Path(os.environ.get("PIXELMED_JAR", "/usr/share/java/pixelmed.jar"))


def _run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=280)
    return done.returncode, done.stdout.decode("utf-8", "replace")


def _errors(pattern, status, output):
    errors = re.findall(pattern, output, re.MULTILINE)
    return errors or ([f"exit status {status}: {output}"] if status else [])


def dciodvfy(path):
    """dicom3tools' check of the IOD's modules and every value."""
    return _errors(r"^.*Error - .*", *_run(program("dciodvfy"), "-new", path))


def dsrdump(path):
    """DCMTK's check of an SR's tree and relationships."""
    return _errors(r"^[EF]: .*", *_run(program("dsrdump"), path))


def pixelmed(paths):
    """PixelMed's check of SR templates, by path. Starting it is slow, so it takes all the files at once."""
    if not PIXELMED.exists():
        missing("PixelMed is not installed")
    limits = [f"-Djdk.xml.xpath{name}Limit=0" for name in ("ExprGrp", "ExprOp", "TotalOp")]
    batch = Path(__file__).with_name("ValidateAll.java")
    # The optimising compiler costs more than it saves in so short a run.
    java = [program("java"), "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *limits]
    status, output = _run(*java, "-cp", PIXELMED, batch, *paths)
    sections = output.split("=== next file\n")[1:]
    assert status == 0 and len(sections) == len(paths), output
    return {path: _template_errors(section) for path, section in zip(paths, sections, strict=True)}


def _template_errors(output):
    # It reports no failure by its exit status, and is silent about a template that it never reached.
    errors = re.findall(r"^Error.*", output, re.MULTILINE)
    return errors or ([] if "IOD validation complete" in output else [f"unfinished: {output}"])
