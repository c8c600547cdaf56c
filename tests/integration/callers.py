"""Calls a node as any DICOM application might."""

from pynetdicom import AE

from dicom_cad.node.contexts import VERIFICATION
from dicom_cad.reactor import REQUESTOR_HANDLERS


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
