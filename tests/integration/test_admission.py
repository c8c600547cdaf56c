import os
import socket
import ssl
import struct
import subprocess
from contextlib import ExitStack

import psutil
import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, evt

from dicom_cad.imaging import limits
from dicom_cad.node.connections import MAX_UNASSOCIATED
from dicom_cad.node.contexts import VERIFICATION
from dicom_cad.node.spool import Spool
from dicom_cad.reactor import REQUESTOR_HANDLERS
from tests.certificates import make_authority
from tests.integration.studies import is_report, key, series
from tests.needs import free_port, program
from tests.running_node import RunningNode, eventually, peer_of


def associate(port, title="MODALITY", called="DICOM_CAD", contexts=((VERIFICATION,),), **options):
    ae = AE(title)
    for context in contexts:
        ae.add_requested_context(*context)
    return ae.associate("127.0.0.1", port, ae_title=called, evt_handlers=REQUESTOR_HANDLERS, **options)


def echoes(port, **options):
    association = associate(port, **options)
    answered = association.is_established and association.send_c_echo().Status == 0
    association.release()
    return answered


def store(node, dataset):
    association = associate(node.port, contexts=[(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)])
    status = association.send_c_store(dataset)
    association.release()
    return status


def test_a_stranger_is_refused_with_the_line_that_would_admit_it(node):
    assert echoes(node.port)
    assert associate(node.port, title="STRANGER").is_rejected
    assert (
        "--peer STRANGER@127.0.0.1:PORT" in node.wait_for("caller refused", ae_title="STRANGER")[0]["remedy"]
    )


def test_the_called_title_is_checked(node):
    assert associate(node.port, called="OTHER").acceptor.primitive.diagnostic == 7


@pytest.mark.skipif(not psutil.LINUX, reason="needs a second loopback address")
def test_the_right_title_from_another_address_is_refused(node):
    assert associate(node.port, bind_address=("127.0.0.2", 0)).is_rejected


def test_only_syntaxes_that_decode_are_taken_for_mr_and_commitment_is_not_offered(node):
    proposed = [
        (uid.MRImageStorage, uid.JPEGBaseline8Bit),
        (uid.MRImageStorage, [uid.JPEG2000, uid.ExplicitVRLittleEndian]),
        (uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit),
        ("1.3.12.2.1107.5.9.1", uid.ImplicitVRLittleEndian),
        ("1.2.840.10008.1.20.1", uid.ImplicitVRLittleEndian),
    ]
    association = associate(node.port, contexts=proposed)
    association.release()
    accepted = {
        context.context_id // 2: context.transfer_syntax[0] for context in association.accepted_contexts
    }
    assert accepted == {1: uid.ExplicitVRLittleEndian, 2: uid.JPEGBaseline8Bit, 3: uid.ImplicitVRLittleEndian}


def nest(dataset):
    for _ in range(limits.MAX_NESTING + 1):
        dataset.ReferencedImageSequence = [Dataset()]
        dataset = dataset.ReferencedImageSequence[0]


@pytest.mark.parametrize(
    ("spoil", "status", "comment"),
    [
        (lambda image: delattr(image, "SeriesInstanceUID"), 0xA900, "SeriesInstanceUID"),
        (lambda image: setattr(image, "Rows", 60000), 0xC001, "limit"),
        (lambda image: setattr(image, "NumberOfFrames", 100000), 0xC001, "frames"),
        (nest, 0xC000, "nested"),
    ],
)
def test_a_bad_object_gets_a_status_that_names_the_cause(node, spoil, status, comment):
    image, good = series()[:2]
    spoil(image)
    answer = store(node, image)
    assert answer.Status == status and comment in answer.ErrorComment
    assert store(node, good).Status == 0


def test_a_series_past_the_limit_of_images_is_refused(node):
    images = series()
    folder = Spool(node.data_dir).image_folder(key(images))
    folder.mkdir(parents=True)
    for number in range(limits.MAX_IMAGES):
        (folder / f"{number}.dcm").touch()
    assert store(node, images[0]).Status == 0xC001


def test_a_pdu_that_claims_gigabytes_ends_the_connection_at_once(node):
    with socket.create_connection(("127.0.0.1", node.port), timeout=5) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 3 << 30))
        assert connection.recv(100) == b""
    assert echoes(node.port)


@pytest.mark.skipif(not psutil.LINUX, reason="needs more than 256 descriptors")
def test_silent_and_slow_connections_starve_nobody(node):
    listener = node.processes()["listener"][0]
    with ExitStack() as stack:
        for number in range(MAX_UNASSOCIATED + 20):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", node.port)))
            connection.sendall(b"\x01\x00\x00"[: number % 4])
        assert echoes(node.port)
    assert eventually(lambda: listener.num_threads() < 10)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_with_no_peer_the_node_stays_on_loopback_and_keeps_results_to_itself(tmp_path, modality):
    with RunningNode(tmp_path, quiet_seconds=0.2) as node:
        sockets = [
            c for processes in node.processes().values() for p in processes for c in p.net_connections()
        ]
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
        images = series()
        node.push(modality, images)
        assert node.settled(images[0].SeriesInstanceUID).verdict == "normal"
        assert node.rows("deliveries") == []
        assert len(list(node.data_dir.glob("results/*/*/report.dcm"))) == 1
        assert not [
            path for path in (node.data_dir, *node.data_dir.rglob("*")) if path.stat().st_mode & 0o077
        ]
        assert "Another node is running" in node.command("serve").stderr


class TestTls:
    @pytest.fixture(scope="class")
    def pki(self, tmp_path_factory):
        return make_authority(tmp_path_factory.mktemp("pki"))

    @pytest.fixture(scope="class")
    def secure(self, tmp_path_factory, pki, modality):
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

    def test_images_come_in_from_dcmtk_and_the_report_goes_out(self, secure, pki, tmp_path):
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

    def test_a_caller_without_a_trusted_certificate_is_refused(self, secure, pki, tmp_path):
        node, port, _ = secure
        assert echoes(port, title="SECURE", tls_args=(pki.context("scanner"), "127.0.0.1"))
        anonymous = ssl.create_default_context(cafile=pki.files("node")["trusted"])
        forged = make_authority(tmp_path).context("scanner")
        forged.load_verify_locations(pki.files("node")["trusted"])
        for context in (anonymous, forged):
            assert not echoes(port, title="SECURE", tls_args=(context, "127.0.0.1"))
        node.wait_for("TLS refused", 2)

    def test_a_tls_peer_may_not_use_the_plain_port(self, secure):
        assert associate(secure[0].port, title="SECURE").is_rejected
        assert echoes(secure[0].port)
