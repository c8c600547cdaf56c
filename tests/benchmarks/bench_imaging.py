"""Reading series, `predict` from cold and through the API, and the simulator."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import dcmread

import dicom_cad
from dicom_cad.imaging.series.assembly import assemble, read_object
from dicom_cad.imaging.sources import read_scans
from dicom_cad.simulator.head import _render, make_head
from dicom_cad.simulator.study import StudyOptions, make_series, make_study, write_datasets
from tests.benchmarks.measure import interleave, seconds, show, show_ratio


def with_pydicom(folder):
    """The usual script: no selection, no check for gaps."""
    datasets = sorted(map(dcmread, folder.iterdir()), key=lambda d: d.get("ImagePositionPatient", [0] * 3)[2])
    return np.stack([dataset.pixel_array for dataset in datasets], dtype=np.float32)


def with_itk(folder):
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return sitk.GetArrayFromImage(sitk.ReadImage(files if len(files) > 1 else files[0], sitk.sitkFloat32))


def ours(folder):
    (volume,) = (scan.volume for scan in read_scans(folder) if not scan.skipped)
    return volume


def compare(title, folder, peers=(with_pydicom, with_itk), rounds=3):
    times = interleave({f: seconds(lambda f=f: f(folder)) for f in (ours, *peers)}, rounds)
    show(title, times[ours], "ms", 1000)
    for peer in peers:
        show_ratio(f"  faster than {peer.__name__.removeprefix('with_')}", times[peer], times[ours])


def alone(title, action, rounds=3):
    show(title, interleave({title: seconds(action)}, rounds)[title], "ms", 1000)


def command(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    line = [sys.executable, "-m", "dicom_cad", *arguments]
    return lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL, env=environment)


def thinner(volume, times):
    """More slices of the same head, without the cost of drawing them."""
    positions = np.linspace(volume.positions[0], volume.positions[-1], times * len(volume.pixels))
    pixels = volume.pixels.repeat(times, axis=0)
    return replace(volume, pixels=pixels, positions=positions, thickness=volume.thickness / times)


def with_undefined_lengths(dataset):
    """As Philips's and Siemens's scanners write their sequences."""
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True
    return dataset


def large_study(folder, head):
    """A T2 series among 2,970 other images in 99 series."""
    study = make_study(head)
    write_datasets(study.t2, folder)
    decoy = study.decoys[4]
    decoy.private_block(0x0029, "A VENDOR'S HEADER", create=True).add_new(0x10, "OB", bytes(10_000))
    (template,) = write_datasets([decoy], folder)
    content, uid = template.read_bytes(), decoy.SeriesInstanceUID.encode()
    template.unlink()
    for n in range(2970):
        (folder / f"IM{n}").write_bytes(content.replace(uid, uid[:-2] + b"%02d" % (n // 30)))


def headers_with_pydicom(folder):
    return {dcmread(path, stop_before_pixels=True).SeriesInstanceUID for path in folder.iterdir()}


def run():
    with tempfile.TemporaryDirectory() as scratch:

        def folder_of(name, volume, **options):
            write_datasets(make_series(volume, StudyOptions(**options)), Path(scratch, name))
            return Path(scratch, name)

        small, usual = make_head().volume, make_head(matrix=(512, 512)).volume
        classic = folder_of("classic", usual)
        compare("Read 30 slices of 512×512", classic, rounds=7)
        objects = [read_object(path) for path in classic.iterdir()]
        alone("  read_object, all 30", lambda: [read_object(path) for path in classic.iterdir()], 7)
        alone("  assemble", lambda: assemble(objects), 7)
        compare("Read 15 slices of 1024×1024", folder_of("wide", make_head(slices=15, matrix=(1024, 1024))))
        compare("Read 300 slices of 256×256", folder_of("many", thinner(small, 10)))
        compare(
            "Read Enhanced MR, 300 frames", folder_of("frames", thinner(small, 10), enhanced=True), rounds=9
        )
        (open_ended,) = make_series(thinner(small, 10), StudyOptions(enhanced=True))
        write_datasets([with_undefined_lengths(open_ended)], Path(scratch, "open"))
        compare("The same, with sequences of undefined length", Path(scratch, "open"))
        for syntax in ("jpeg-lossless", "jpeg-ls", "jpeg-2000"):
            compare(f"Read 30 slices of 256×256, {syntax}", folder_of(syntax, small, transfer_syntax=syntax))
        study = Path(scratch, "study")
        large_study(study, small)
        compare("Find and read the T2 among 3,000 images", study, [headers_with_pydicom], 1)

        alone("predict through the API, 30 slices of 512×512", lambda: dicom_cad.predict(classic))
        alone("predict from cold, 30 slices of 512×512", command("predict", classic))
        alone("predict from cold, JPEG 2000", command("predict", Path(scratch, "jpeg-2000")), 2)
        alone("predict from cold, 3,000 images", command("predict", study), 1)
        alone("--help", command("--help"))
        alone("A synthetic head", lambda: (_render.cache_clear(), make_head()), 2)
        alone("simulate --out from cold", command("simulate", "--out", Path(scratch, "simulated")), 1)
