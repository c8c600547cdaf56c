"""The console's process: its port, TLS, and what it loads."""

import socket
import ssl
import subprocess
import sys

import httpx
import psutil
import pytest

from dicom_cad.console import server, viewer
from dicom_cad.errors import DicomCadError
from dicom_cad.node.associations import echo
from dicom_cad.node.config.peers import Peer
from tests.certificates import make_authority
from tests.console.consoles import TOKENS, LoneConsole
from tests.needs import free_port
from tests.running_node import RunningNode, eventually


def test_a_busy_port_is_named_and_the_listener_carries_on(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        node = RunningNode(tmp_path, http={"port": port}, analysts=1).start(until="console cannot start")
        try:
            (entry,) = node.logged("console cannot start")
            assert f"port {port}" in entry["error"] and "--http-port" in entry["error"]
            echo(node.settings, Peer(ae_title=node.ae_title, host="127.0.0.1", port=node.port))
        finally:
            node.kill()


def test_with_tls_the_cookie_is_secure_and_a_silent_caller_is_dropped(tmp_path, monkeypatch):
    certificate, key, trusted = make_authority(tmp_path).files("console").values()
    port = free_port()
    settings = LoneConsole(tmp_path, {"port": port, "certificate": certificate, "key": key}).settings
    trust = ssl.create_default_context(cafile=trusted)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    service = server.ConsoleService(settings)

    def log_in():
        try:
            form = {"token": TOKENS["admin"]}
            return httpx.post(
                f"https://127.0.0.1:{port}/login", data=form, verify=trust, trust_env=False, timeout=60
            )
        except httpx.ConnectError:
            return None

    try:
        assert "Secure" in eventually(log_in).headers["Set-Cookie"]
        monkeypatch.setattr(server, "REQUEST_SECONDS", 0.1)
        with trust.wrap_socket(
            socket.create_connection(("127.0.0.1", port), 60), server_hostname="127.0.0.1"
        ) as silent:
            assert silent.recv(1) == b""
    finally:
        service.stop()


@pytest.mark.parametrize(
    "start", [b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Long: ", b"GET /healthz?long="]
)
def test_headers_without_end_are_cut_off(tmp_path, start):
    port = free_port()
    service = server.ConsoleService(LoneConsole(tmp_path, {"port": port}).settings)
    try:
        with socket.create_connection(("127.0.0.1", port), 60) as caller:
            caller.sendall(start.ljust(server.MAX_HEAD_BYTES + 1, b"a"))
            assert b"over the limit of 64 KiB" in caller.makefile("rb").read()
    finally:
        service.stop()


def test_bad_tls_files_are_named(tmp_path):
    settings = LoneConsole(tmp_path, {"port": free_port(), "certificate": __file__, "key": __file__}).settings
    with pytest.raises(DicomCadError, match="must be PEM files"):
        server.ConsoleService(settings)


def test_an_unused_console_loads_nothing_heavy():
    code = "import sys, dicom_cad.console.server, dicom_cad.console.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert not {"numpy", "pydicom", "pynetdicom", "cv2"} & set(loaded)


def test_the_viewers_child_ends_when_idle(monkeypatch):
    monkeypatch.setattr(viewer, "IDLE_SECONDS", 0.5)
    before = set(psutil.Process().children())
    viewer.Viewer().warm()
    (child,) = set(psutil.Process().children()) - before
    assert eventually(lambda: not child.is_running())
