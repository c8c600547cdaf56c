"""Damaged files and broken associations, in series of a head that is Normal when it is whole."""

import random
from collections import Counter

from pydicom import uid

from dicom_cad.learning.model_file import read_model_file, write_model_file
from dicom_cad.triage.models import BUNDLED_MODEL
from tests import wire
from tests.faults import damage, rig
from tests.traffic import Destination

FULL = {"mutations": 5000}
MUST_BE_ZERO = ("Normal from an incomplete series", "crashes", "hangs", "lost", "failed", "leaks")

VARIANTS = (
    {},
    {"image_count": False},
    {"transfer_syntax": uid.ImplicitVRLittleEndian, "image_count": False},
    {"transfer_syntax": uid.RLELossless},
    {"transfer_syntax": uid.JPEGLosslessSV1},
    {"transfer_syntax": uid.JPEGLSLossless, "image_count": False},
    {"transfer_syntax": uid.JPEG2000Lossless},
    {"enhanced": True},
)
_ANSWER_SECONDS = 30
_BACKLOG = 20


def lenient_model(folder):
    """The bundled one with both thresholds at 1, so that no false alarm can hide a missed gap."""
    bundled, path = read_model_file(BUNDLED_MODEL), folder / "lenient.dcad"
    write_model_file(path, bundled.header | {"thresholds": {"lower": 1.0, "upper": 1.0}}, bundled.arrays)
    return path


def send_damaged_series(node, study, rng, counts):
    """Tells whether a slice through the brain is sure to be missing, and whether any image was taken."""
    objects = study.objects
    # Past the brain a series with no image count may lack slices and still be whole.
    middle = range(len(objects) // 4, len(objects) - len(objects) // 4)
    victims = rng.sample(middle, min(len(middle), rng.choice([1, 1, 2, 4])))
    break_at = victims.pop() if rng.random() < 0.2 else None
    incomplete = taken = False
    with wire.Association(node.port, node.ae_title, "SCANNER", objects, _ANSWER_SECONDS) as association:
        for index, found in enumerate(objects):
            if index == break_at:
                counts["associations broken in mid-series"] += 1
                last = rng.choice(damage.BREAK_THE_ASSOCIATION)(*association.pdus(found), rng)
                damage.send_last(association.socket, last)
                return True, taken
            if index in victims:
                counts["files mutated"] += 1
                how = rng.choice(damage.DESTROY_THE_IMAGE if rng.random() < 0.2 else damage.MAY_BE_HARMLESS)
                incomplete |= how in damage.DESTROY_THE_IMAGE
                found = damage.damaged(found, how, rng)
            try:
                refused = association.store(found) != 0
            except ConnectionError:
                counts["files answered with an abort"] += 1
                return True, taken
            counts["files refused"] += refused
            incomplete |= refused
            taken |= not refused and index not in victims
        association.release()
    return incomplete, taken


def open_badly(node, rng, counts):
    counts["associations broken at the start"] += 1
    request = wire.request(node.ae_title, "SCANNER", [(uid.MRImageStorage, wire.EXPLICIT)])
    with wire.connect(node.port, _ANSWER_SECONDS) as connection:
        damage.send_last(connection, damage.broken_opening(request, rng))


def _mutations(counts):
    return counts["files mutated"] + sum(n for name, n in counts.items() if name.startswith("associations"))


def run(folder, seed, mutations):
    rng, counts, sent = random.Random(seed), Counter(), []
    templates = [rig.template(**options) for options in VARIANTS]
    model = lenient_model(folder)
    with (
        Destination() as destination,
        rig.node_for(folder, [destination], quiet_seconds=2, model=model) as node,
    ):
        for template in templates:
            verdict = rig.round_trip(node, destination, template.fresh()).verdict
            assert verdict == "normal", f"a whole series is {verdict}, so the trial would prove nothing"
        while _mutations(counts) < mutations:
            try:
                if rng.random() < 0.25:
                    open_badly(node, rng, counts)
                    continue
                study = rng.choice(templates).fresh()
                sent.append((study, *send_damaged_series(node, study, rng, counts)))
            except TimeoutError:
                counts["hangs"] += 1
            awaited = [study for study, _, taken in sent[-_BACKLOG - 1 : -_BACKLOG] if taken]
            destination.wait_until(lambda awaited=awaited: all(map(destination.of, awaited)), 10)
        counts["hangs"] += rig.settle(node)
        for study, incomplete, taken in sent:
            verdicts = {report.verdict for report in destination.of(study)}
            counts["series"] += 1
            counts["series known to be incomplete"] += incomplete
            counts["Normal from an incomplete series"] += incomplete and "normal" in verdicts
            counts["lost"] += taken and not verdicts
            counts.update(f"series called {verdict}" for verdict in verdicts)
        # Damage that looked harmless may have cost a slice all the same.
        short = [row for row in node.rows("results", verdict="normal") if row.slices < rig.SLICES]
        counts["Normal from an incomplete series"] += len(short)
        assert rig.round_trip(node, destination, templates[0].fresh()).verdict == "normal"
        counts["series set aside"] = len(node.logged("set aside"))
        counts["failed"] = len(node.rows("series", state="failed"))
        counts["crashes"], counts["leaks"] = rig.count_crashes(node), rig.count_leaks(node)
        rig.keep_log(node)
    return dict(sorted(counts.items()))
