import cv2
import numpy as np
import pytest
import pywt

from dicom_cad.features.entropy import tsallis
from dicom_cad.features.windows import FEATURE_COUNT, describe, grey_levels

BRAIN = cv2.ellipse(np.zeros((256, 256), np.uint8), (124, 128), (76, 96), 0, 0, 360, 1, -1) > 0
PIXELS = cv2.resize(np.random.default_rng(0).uniform(0.7, 2, (90, 90)).astype(np.float32), (256, 256))


def on_grid(pixels, brain):
    cells, rows = describe(grey_levels(pixels, 2.5), brain)
    grid = np.zeros((*cells.shape, FEATURE_COUNT))
    grid[cells] = rows
    return grid


def test_the_entropies_are_those_of_pywavelets_packets_in_a_window():
    window = grey_levels(PIXELS, 2.5)[112:136, 72:96].astype(float)
    bands = [node.data / 4 for node in pywt.WaveletPacket2D(window, "haar").get_level(2)]
    levels = np.digitize(bands[0].round(6), [55, 74, 88, 105, 130, 165, 205], right=True)
    sums = np.rint(16 * np.array(bands[1:]))
    details = 3 + np.sign(sums) * np.digitize(np.abs(sums), [32, 96, 256], right=True)
    expected = [float(tsallis(np.bincount(bins.astype(int).ravel()), 0.8)) for bins in (levels, *details)]
    assert on_grid(PIXELS, BRAIN)[15, 10, :16] == pytest.approx(expected, abs=1e-5)


def test_a_mirrored_slice_gives_mirrored_windows():
    mirrored = on_grid(PIXELS[:, ::-1].copy(), BRAIN[:, ::-1].copy())
    assert mirrored[:, ::-1] == pytest.approx(on_grid(PIXELS, BRAIN), abs=1e-3)


def test_what_lies_outside_the_brain_is_not_seen():
    assert np.array_equal(on_grid(PIXELS * BRAIN, BRAIN), on_grid(PIXELS, BRAIN))


def test_no_brain_gives_no_windows():
    assert describe(grey_levels(PIXELS, 2.5), np.zeros_like(BRAIN))[1].shape == (0, FEATURE_COUNT)


@pytest.mark.parametrize("fluid", [1.4, 2.5, 6.0])
def test_tissue_and_fluid_get_the_same_grey_at_any_contrast(fluid):
    greys = grey_levels(np.array([[-1, 1, fluid, 99]], np.float32), fluid)
    assert greys[0].tolist() == pytest.approx([0, 80, 230, 230], abs=2)


@pytest.mark.parametrize("centre", [(124, 128), (61, 77), (250, 3), (135, 222)])
def test_working_in_the_brains_box_changes_nothing(centre, monkeypatch):
    brain = cv2.ellipse(np.zeros((256, 256), np.uint8), centre, (37, 52), 20, 0, 360, 1, -1) > 0
    in_box = on_grid(PIXELS, brain)
    monkeypatch.setattr("dicom_cad.features.windows._box", lambda _: (0, 32, 0))
    assert in_box.any() and in_box == pytest.approx(on_grid(PIXELS, brain), abs=1e-4)
