"""A node's parts in this process, with a clock, a destination and a model that the test controls.

The intake, the store, the analyst and the result objects are the real ones. The test takes DBOS's place in
choosing when a queued workflow runs.
"""

import copy
import io
import time
from collections import defaultdict
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from pydicom import dcmread

from dicom_cad.node.analysis import analyst, context
from dicom_cad.node.analysis.examination import Examiner
from dicom_cad.node.clock import TICK_SECONDS, Clock
from dicom_cad.node.config.settings import Settings
from dicom_cad.node.delivery import dispatch
from dicom_cad.node.ingest.intake import Intake
from dicom_cad.node.ingest.upload import Upload
from dicom_cad.node.storage import schema, tables, work
from dicom_cad.node.storage.database import Store
from dicom_cad.node.storage.records import Sender
from dicom_cad.node.storage.transitions import operations, retention
from dicom_cad.simulator.head import make_head
from dicom_cad.simulator.study import StudyOptions, make_series
from dicom_cad.triage.assess import Analysis
from dicom_cad.triage.assessment import Assessment, ModelIdentity, Priority, Verdict

SLICES, QUIET, DAY = 4, 5, 24 * 3600
NORMAL, ABNORMAL, URGENT = 1, 2, 3
"""Brains. Every pixel of a brain's images, divided by 1000, is its number."""
_MODEL = SimpleNamespace(identity=ModelIdentity("rig", "rig", "1", "0" * 64))


@cache
def _template():
    return make_series(make_head(slices=SLICES, matrix=(32, 32)).volume, StudyOptions())


def images(patient, brain=ABNORMAL, series=1):
    made = copy.deepcopy(_template())
    for number, image in enumerate(made):
        image.PatientID = image.PatientName = patient
        image.SeriesInstanceUID, image.SOPInstanceUID = f"1.2.{series}", f"1.2.{series}.{number}"
        image.PixelData = (brain * 1000 + number + np.arange(32 * 32) % 900).astype("<u2").tobytes()
    return made


def brains_in(scan):
    return set(np.unique(scan.volume.pixels // 1000).astype(int)) if scan.volume else set()


def _analyse(scan, model, **_):
    brain = max(brains_in(scan), default=0)
    is_sure = brain and len(scan.volume.pixels) > 1 and (brain > NORMAL or not scan.doubts)
    verdict = Verdict.UNDETERMINED if not is_sure else Verdict.NORMAL if brain == NORMAL else Verdict.ABNORMAL
    priority = Priority.URGENT if is_sure and brain == URGENT else None
    return Analysis(Assessment(verdict, 0.5, "As the rig has it.", model.identity, priority=priority))


class Rig:
    def __init__(self, folder, **settings):
        settings = {"peers": ["PACS@127.0.0.1:1"]} | settings
        self.store = Store(Settings(data_dir=folder, quiet_seconds=QUIET, min_free_mb=0, **settings))
        self.got = defaultdict(list)
        self.wall, self.monotonic = time.time(), 1000.0
        self.sent, self.made_from, self.on_send, self.failure = [], {}, None, None
        self._build, self._amend = analyst.results.build, context.amend

    @contextmanager
    def running(self):
        if not self.store.file.exists():
            schema.migrate(self.store)
        with (
            patch("time.time", lambda: self.wall),
            patch("time.monotonic", lambda: self.monotonic),
            patch.multiple(analyst, analyse=_analyse, load_model=lambda _: _MODEL, require_validated=bool),
            patch.object(analyst.results, "build", self._note_source),
            patch.object(context, "amend", self._note_amendment),
            patch.multiple(dispatch, connect=self._connect, _LOOKS=0),
            closing(self.store),
        ):
            self.restart()
            yield self

    def restart(self):
        """Forgets all that a process holds in memory."""
        self.analyst, self.clock = analyst.Analyst(self.store.spool, None, None), Clock()
        pool = SimpleNamespace(
            borrow=lambda _: nullcontext(SimpleNamespace(ready=lambda: self.analyst, is_alone=True))
        )
        self._examiner = Examiner(self.store, pool, self.clock)
        operations.heartbeat(self.store, "node", None)

    def send(self, datasets, *, released=True):
        """With `released` None, the association never ends."""
        intake = Intake(self.store, Sender("PACS", "127.0.0.1", self.store.settings.peers[0].destinations))
        for dataset in datasets:
            dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
            with closing(Upload(self.store)) as upload:
                upload.write(file.getvalue())
                intake.store(upload)
        if released is not None:
            intake.end(released=released)

    def wait(self, seconds):
        for _ in range(round(seconds / TICK_SECONDS)):
            self.wall += TICK_SECONDS
            self.monotonic += TICK_SECONDS
            self.clock.tick()

    def step_clock(self, seconds):
        self.wall += seconds
        operations.heartbeat(self.store, "node", self.clock.tick())

    def tidy(self, days_later=0):
        self.wall += days_later * DAY
        self.monotonic += days_later * DAY
        operations.heartbeat(self.store, "node", self.clock.tick())
        retention.tidy(self.store)

    def run(self, *queues):
        """Runs each queued workflow once, whether it is due or not."""
        for queue in queues or work.Queue:
            for row in self.rows("work", queue=queue):
                claim = work.claim(self.store, queue, row["subject"], row["workflow"])
                if claim and queue == work.Queue.ANALYSES:
                    self._examiner.run(claim)
                elif claim:
                    dispatch.deliver(self.store, claim)

    def settle(self, *queues):
        for _ in range(6):
            if not any(self.rows("work", queue=queue) for queue in queues or work.Queue):
                return
            self.wait(QUIET + 1)
            self.run(*queues)

    def rows(self, table, **values):
        return self.store.rows(tables.metadata.tables[table].select().filter_by(**values))

    def told(self, kind="report"):
        return [dataset.PatientID for sent_kind, dataset in self.sent if sent_kind == kind]

    def _note_source(self, kind, scan, *rest):
        if dataset := self._build(kind, scan, *rest):
            self.made_from.setdefault(dataset.SOPInstanceUID, set()).update(brains_in(scan))
        return dataset

    def _note_amendment(self, report, *rest):
        amended = self._amend(report, *rest)
        self.made_from[amended.SOPInstanceUID] = self.made_from[report.SOPInstanceUID]
        return amended

    @contextmanager
    def _connect(self, settings, destination):
        def send(kind, content):
            if kind != "message":
                self.sent.append((kind, content := dcmread(content, stop_before_pixels=True)))
            self.got[destination, kind].append(content)
            if self.on_send:
                self.on_send()

        if self.failure:
            raise self.failure
        yield send
