"""The paper's features, learning 255 slices, and its whole protocol."""

import subprocess
import sys
import tempfile

import numpy as np
import pywt
from sklearn.pipeline import make_pipeline

from dicom_cad.features.packet_entropy import packet_entropies
from dicom_cad.features.transformers import WaveletPacketEntropy
from dicom_cad.learning.gepsvm import GEPSVM
from dicom_cad.learning.manifest import read_manifests
from dicom_cad.triage.cases import load_cases
from dicom_cad.triage.paper import head_slices
from tests.benchmarks.measure import interleave, seconds, show, show_ratio
from tests.needs import SHARED_DATA, missing


def with_pywavelets(image, q=0.8):
    features = []
    for node in pywt.WaveletPacket2D(image, "haar", maxlevel=2).get_level(2):
        counts = np.histogram(node.data, bins=256)[0]
        features.append((1 - np.sum((counts[counts > 0] / node.data.size) ** q)) / (q - 1))
    return features


def slices_of(manifest, count):
    cases = list(load_cases(read_manifests([SHARED_DATA / manifest])[:count]))
    return np.concatenate([head_slices(case.volume)[1] for case in cases]), [case.abnormal for case in cases]


def compare_features(name, images):
    times = interleave(
        {
            function: seconds(lambda function=function: [function(image) for image in images])
            for function in (packet_entropies, with_pywavelets)
        }
    )
    show(f"features of one {name} slice", times[packet_entropies], "ms", 1000 / len(images))
    show_ratio("  as fast as PyWavelets with np.histogram", times[with_pywavelets], times[packet_entropies])


def run():
    if not SHARED_DATA.is_dir():
        missing("the real data set is not beside the clone")
    images, labels = slices_of("paper.csv", 255)
    compare_features("atlas", images[::3])
    compare_features("clinical", slices_of("tumours.csv", 85)[0])

    pipeline = make_pipeline(WaveletPacketEntropy(), GEPSVM(gamma=0.003, delta=1e-7))
    times = interleave(
        {
            "fit": seconds(lambda: pipeline.fit(images, labels)),
            "predict": seconds(lambda: pipeline.predict(images[:1])),
        }
    )
    show("learning 255 slices, features included", times["fit"], "s")
    show("predicting one slice", times["predict"], "ms", 1000)

    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "dicom_cad",
            "evaluate",
            SHARED_DATA / "paper.csv",
            "--method",
            "paper",
        ]
        command += ["--split", "slice", "--top-up", SHARED_DATA / "slices.csv", "--out", out]
        whole = seconds(lambda: subprocess.run(command, check=True, capture_output=True))
        show("the whole protocol with its q sweep, rivals, stand-ins and report, once", [whole()], "s")
