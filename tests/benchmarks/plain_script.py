"""The peer for throughput: the paper's method as a careful user would write it on the stock libraries.

It receives a series, and on release resamples it, takes the Tsallis entropies of each slice's wavelet
packets, scores them with a kernel GEPSVM and sends back an SR. It keeps the images in memory, so it pays
for no durability, and it checks neither the kind of series nor whether it is whole.

Arguments: its port, the destination's port, and the number of threads that analyse.
"""

import socket
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import highdicom as hd
import numpy as np
import pywt
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from pydicom.uid import ComprehensiveSRStorage, MRImageStorage
from pynetdicom import AE, _config, evt

AE_TITLE = "PLAIN"
SIDE, Q = 256, 0.8

# The cost of scoring does not depend on the values, so random ones stand for a fit to the paper's 255 slices.
CENTRES, PLANES = (
    np.random.default_rng(0).normal(size=(255, 16)),
    np.random.default_rng(1).normal(size=(256, 2)),
)


def slices_of(images):
    image = sitk.GetImageFromArray(np.stack([image.pixel_array for image in images]))
    columns, rows, count = image.GetSize()
    spacing = (columns / SIDE, rows / SIDE, 1)
    resampled = sitk.Resample(
        image, (SIDE, SIDE, count), outputSpacing=spacing, outputPixelType=sitk.sitkFloat32
    )
    return np.rint(sitk.GetArrayFromImage(sitk.RescaleIntensity(resampled, 0, 255)))


def entropies(pixels):
    found = []
    for band in pywt.WaveletPacket2D(pixels, "haar", maxlevel=2).get_level(2):
        levels = np.rint(band.data).astype(int).ravel()
        shares = np.bincount(levels - levels.min()) / levels.size
        found.append((1 - np.sum(shares**Q)) / (Q - 1))
    return found


def is_abnormal(features):
    kernel = np.exp(-0.01 * ((features[:, None] - CENTRES) ** 2).sum(axis=2))
    distances = np.abs(kernel @ PLANES[:-1] + PLANES[-1]) / np.linalg.norm(PLANES[:-1], axis=0)
    return bool((distances[:, 1] < distances[:, 0]).any())


def report_on(images, abnormal):
    contains = hd.sr.RelationshipTypeValues.CONTAINS
    title = hd.sr.CodedConcept("18748-4", "LN", "Diagnostic Imaging Report")
    verdict = hd.sr.CodedConcept(
        *(("263654008", "SCT", "Abnormal") if abnormal else ("17621005", "SCT", "Normal"))
    )
    root = hd.sr.ContainerContentItem(title, is_content_continuous=False)
    root.ContentSequence = [
        hd.sr.TextContentItem(codes.DCM.Conclusion, f"The series looks {verdict.meaning.lower()}.", contains),
        hd.sr.CodeContentItem(codes.DCM.Normality, verdict, contains),
        hd.sr.TextContentItem(codes.DCM.AlgorithmName, "DWPT, Tsallis entropy, GEPSVM", contains),
        hd.sr.TextContentItem(codes.DCM.Comment, "Research software, not a medical device.", contains),
    ]
    return hd.sr.ComprehensiveSR(images, root, hd.UID(), 900, hd.UID(), 1, manufacturer="plain script")


def no_delay(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def triage(images, destination_port):
    images.sort(key=lambda image: float(image.ImagePositionPatient[2]))
    report = report_on(images, is_abnormal(np.array([entropies(pixels) for pixels in slices_of(images)])))
    ae = AE(AE_TITLE)
    ae.add_requested_context(ComprehensiveSRStorage)
    association = ae.associate("127.0.0.1", destination_port, evt_handlers=[(evt.EVT_CONN_OPEN, no_delay)])
    association.send_c_store(report)
    association.release()


def serve(port, destination_port, threads):
    _config.LOG_HANDLER_LEVEL = "none"
    arrived, pool = defaultdict(list), ThreadPoolExecutor(threads)

    def store(event):
        image = event.dataset
        image.file_meta = event.file_meta
        arrived[event.assoc].append(image)
        return 0

    def release(event):
        pool.submit(triage, arrived.pop(event.assoc), destination_port)

    ae = AE(AE_TITLE)
    ae.maximum_pdu_size = 1 << 20
    ae.add_supported_context(MRImageStorage)
    handlers = [(evt.EVT_CONN_OPEN, no_delay), (evt.EVT_C_STORE, store), (evt.EVT_RELEASED, release)]
    ae.start_server(("127.0.0.1", port), evt_handlers=handlers)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
