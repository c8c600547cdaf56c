import socket
import ssl
import subprocess

import pytest
from pydicom import uid
from pynetdicom import AE, evt

from tests.certificates import make_authority
from tests.integration.callers import associate, echoes
from tests.integration.studies import is_report, series
from tests.needs import free_port, program
from tests.running_node import RunningNode, peer_of


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return make_authority(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def secure(tmp_path_factory, pki, modality):
    received, ae = [], AE("SECURE")
    ae.add_supported_context(uid.ComprehensiveSRStorage)
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or 0)]
    context = pki.context("scanner", server=True)
    server = ae.start_server(("127.0.0.1", 0), block=False, ssl_context=context, evt_handlers=handlers)
    peer = {"ae_title": "SECURE", "host": "127.0.0.1", "port": server.server_address[1], "tls": True}
    tls = {"port": free_port(), **pki.files("node")}
    with RunningNode(tmp_path_factory.mktemp("node"), peers=[peer, peer_of(modality)], tls=tls) as node:
        yield node, tls["port"], received
    server.shutdown()


def test_images_come_in_from_dcmtk_and_the_report_goes_out(secure, pki, tmp_path):
    node, port, received = secure
    for number, image in enumerate(series()):
        image.save_as(tmp_path / f"{number}.dcm", enforce_file_format=True)
    files = pki.files("scanner")
    tls = ["+tls", files["key"], files["certificate"], "+cf", files["trusted"]]
    command = [program("storescu"), "-aet", "SECURE", "-aec", "DICOM_CAD", *tls, "+sd"]
    with socket.create_connection(("127.0.0.1", port)):  # Silent throughout.
        subprocess.run([*command, "127.0.0.1", str(port), tmp_path], check=True)
    node.wait_for("delivered", object="report")
    assert is_report(received[0])


def test_a_caller_without_a_trusted_certificate_is_refused(secure, pki, tmp_path):
    node, port, _ = secure
    assert echoes(port, title="SECURE", tls_args=(pki.context("scanner"), "127.0.0.1"))
    anonymous = ssl.create_default_context(cafile=pki.files("node")["trusted"])
    forged = make_authority(tmp_path).context("scanner")
    forged.load_verify_locations(pki.files("node")["trusted"])
    for context in (anonymous, forged):
        assert not echoes(port, title="SECURE", tls_args=(context, "127.0.0.1"))
    node.wait_for("TLS refused", 2)


def test_a_tls_peer_may_not_use_the_plain_port(secure):
    assert associate(secure[0].port, title="SECURE").is_rejected
    assert echoes(secure[0].port)
