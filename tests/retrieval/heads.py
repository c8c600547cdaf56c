"""Small synthetic cases, made once."""

from dataclasses import replace
from functools import cache

import numpy as np
from pydicom import Dataset

from dicom_cad.imaging.scan import Scan
from dicom_cad.simulator.head import Lesion, make_head


@cache
def head(kind, seed):
    lesion = Lesion(("left", "right")[seed % 2], kind, ("frontal", "parietal")[seed // 2 % 2])
    return make_head(seed, lesion, slices=12, matrix=(160, 160))


def lesion_slice(kind, seed):
    return int(head(kind, seed).lesion_mask.sum(axis=(1, 2)).argmax())


def picture(kind, seed):
    """The slice through the lesion, as 8 bits."""
    pixels = head(kind, seed).volume.pixels[lesion_slice(kind, seed)]
    return np.rint(255 * pixels / pixels.max()).astype(np.uint8)


def scan(kind="glioma", seed=0, *, noise=0, **header):
    """One slice. Another `noise` is another image of the same head."""
    pixels = picture(kind, seed) + np.random.default_rng(noise).random((1, 160, 160), np.float32)
    volume = replace(head(kind, seed).volume, pixels=pixels, positions=np.zeros((1, 3)), is_picture=True)
    dataset = Dataset()
    dataset.update(header)
    return Scan(volume, headers=(dataset,) if header else ())
