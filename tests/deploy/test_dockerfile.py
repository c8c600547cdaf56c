"""Follows the Dockerfile's own COPY and install lines in an empty folder, which needs no Docker engine."""

import os
import shutil
import subprocess
import sys

from tests.needs import ROOT, missing

LINES = [line.split() for line in (ROOT / "deploy" / "Dockerfile").read_text(encoding="utf-8").splitlines()]
IN_CONTEXT = {
    line.strip("!/")
    for line in (ROOT / ".dockerignore").read_text(encoding="utf-8").splitlines()
    if "!" in line
}


def test_the_install_steps_give_a_node_that_passes_its_checks(tmp_path):
    uv = os.environ.get("UV") or shutil.which("uv") or missing("uv is not installed")
    source, installed = tmp_path / "source", tmp_path / "installed"
    source.mkdir()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")
    }
    environment["UV_PROJECT_ENVIRONMENT"] = str(installed)
    for line in LINES:
        match line:
            case ["COPY", *names, _] if not names[0].startswith("--from"):
                assert set(names) <= IN_CONTEXT
                for name in names:
                    (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
            case ["RUN", "uv", *arguments]:
                # Compiling every dependency would take a minute, and prove nothing more.
                command = [uv, *arguments, "--no-compile-bytecode", "--python", sys.executable]
                subprocess.run(command, cwd=source, env=environment, check=True)
    shutil.rmtree(source)

    command = shutil.which("dicom-cad", path=installed / ("Scripts" if os.name == "nt" else "bin"))
    done = subprocess.run(
        [command, "check"], cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not list(installed.glob("**/site-packages/pytest"))


def test_the_image_does_not_run_as_root():
    last_stage = LINES[max(n for n, line in enumerate(LINES) if line[:1] == ["FROM"]) :]
    assert [line for line in last_stage if line[:1] == ["USER"]] == [["USER", "10001:10001"]]
