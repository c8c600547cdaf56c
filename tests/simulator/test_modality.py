import pytest
from pynetdicom import AE, evt
from pynetdicom.sop_class import MRImageStorage

from dicom_cad.errors import DicomCadError
from dicom_cad.simulator.modality import Modality
from tests.imaging.samples import series
from tests.needs import free_port


def test_pushes_and_receives():
    datasets = series()
    with Modality("RECEIVER") as receiver:
        Modality().push(datasets, "127.0.0.1", receiver.port, "RECEIVER")
        assert [d.PixelData for d in receiver.wait_for(6)] == [d.PixelData for d in datasets]
        assert len(receiver.wait_for(where=lambda d: d.InstanceNumber == 2)) == 1
        with pytest.raises(DicomCadError, match="0 of 1 awaited"):
            receiver.wait_for_report(datasets[0].StudyInstanceUID, timeout=0)
        with pytest.raises(DicomCadError, match="takes none"):
            Modality().push(series(transfer_syntax="rle"), "127.0.0.1", receiver.port)
        with pytest.raises(DicomCadError, match="Cannot listen"), Modality(port=receiver.port):
            pass


def test_says_why_a_push_failed():
    node = AE("NODE")
    node.require_called_aet = True
    node.add_supported_context(MRImageStorage)
    server = node.start_server(
        ("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, lambda _: 0xA700)]
    )
    try:
        for port, title, cause in [
            (server.server_address[1], "NODE", "object 1 of 6 with status 0xA700"),
            (server.server_address[1], "OTHER", "Called AE title"),
            (free_port(), "NODE", "no DICOM node answers"),
            (1, "A" * 17, "1 to 16"),
        ]:
            with pytest.raises(DicomCadError, match=cause):
                Modality().push(series(), "127.0.0.1", port, title)
    finally:
        server.shutdown()
