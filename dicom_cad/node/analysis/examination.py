"""The work on one series. It can be cut short anywhere and run again, on any node, to the same end."""

import errno
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

from dicom_cad.isolation.child import ChildFailed, ChildTimedOut
from dicom_cad.node import metrics
from dicom_cad.node.analysis.jobs import AnalysisFailed, Job, Stage, Wait, silence_for, stage_of
from dicom_cad.node.analysis.pool import AnalystProcess, AnalystUnavailable, Pool
from dicom_cad.node.clock import Clock, backoff
from dicom_cad.node.logs import describe, log_failure
from dicom_cad.node.storage import audit, work
from dicom_cad.node.storage.database import DatabaseDown, Store
from dicom_cad.node.storage.records import Arrival, Judged, Outcome, Result, Series, Skipped, Standing
from dicom_cad.node.storage.transitions import amendments, forgetting, results, reviews, studies

ATTEMPTS = 3
"""An analyst may be killed from outside, so one crash does not prove the series guilty."""
GATHER_SECONDS = 0.1
"""After a series' second association, a pause in which a sender of one image an association comes again."""
_OUTAGE_SECONDS = 2.0


def is_outage(error: BaseException) -> bool:
    """Tells whether the error would meet any series, and mends without anything being done to this one."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or isinstance(error, (AnalystUnavailable, *DatabaseDown))


class Examiner:
    """Does for a series whatever its state calls for."""

    def __init__(self, store: Store, pool: Pool, clock: Clock) -> None:
        self._store, self._pool, self._clock = store, pool, clock

    def run(self, claim: work.Claim) -> None:
        """One workflow's share, which ends by saying when the next is due."""
        again_in: float | None
        try:
            again_in, has_failed = self._advance(claim), False
        except Exception as error:
            log_failure("work interrupted", error, series=claim.subject)
            has_failed = not is_outage(error)
            again_in = backoff(claim.failures) if has_failed else _OUTAGE_SECONDS
            if has_failed and claim.failures >= ATTEMPTS - 1:
                results.failed(self._store, claim, describe(error))
                # A folder may become readable again, but an error of ours will not mend.
                again_in = again_in if isinstance(error, OSError) else None
        forgetting.sweep(self._store, claim)
        work.finish(self._store, claim, again_in, failed=has_failed)

    def _advance(self, claim: work.Claim) -> float | None:
        if not (state := results.snapshot(self._store, claim.subject)):
            return None
        arrival, quiet_seconds = state.arrival, self._store.settings.quiet_seconds
        silence = self._clock.silence_since(state.series.last_at)
        stage = stage_of(arrival, silence, quiet_seconds) if arrival else Stage.ARRIVING
        if arrival and stage is Stage.RELEASED and arrival.associations > 1 and 0 < silence < GATHER_SECONDS:
            time.sleep(GATHER_SECONDS)
            return 0
        until = Stage.QUIET if arrival else None
        if stage or _has_loose_ends(state):
            with self._pool.borrow(claim.turn) as analyst:
                if arrival and stage:
                    until = self._judge(analyst, claim, state, arrival, stage)
                if (now := results.snapshot(self._store, claim.subject)) and _has_loose_ends(now):
                    self._follow_up(analyst, now)
        if not (arrival and until):
            return None
        silence = self._clock.silence_since(state.series.last_at)
        return max(silence_for(until, arrival, quiet_seconds) - silence, 0)

    def _judge(
        self,
        analyst: AnalystProcess,
        claim: work.Claim,
        state: results.Snapshot,
        arrival: Arrival,
        stage: Stage,
    ) -> Stage | None:
        """Gives the stage at which to look again, if there is a need."""
        series, earlier, spool = state.series, state.current, self._store.spool
        outcome: Outcome | Wait
        if not (earlier or arrival.look_back) and (reason := self._too_old(series)):
            outcome = Skipped(reason, None, by_header=True)
        elif (files := spool.files(series.key)) or earlier:
            namesakes = self._namesakes(analyst, state)
            series = replace(series, pixels=self._pixels(analyst, series, earlier))
            job = Job(
                series, files, stage, arrival.associations == 1, earlier, namesakes, model=arrival.model
            )
            context = studies.context_for(self._store, series.key, series.patient_id)
            outcome = self._examine(analyst, replace(job, context=context, is_alone=analyst.is_alone))
        else:
            raise FileNotFoundError(2, "the images are not in the spool: do all nodes share spool_dir?")
        if isinstance(outcome, Wait):
            return outcome.until
        is_last = stage is Stage.QUIET or not arrival.open
        if results.concluded(self._store, claim, series, outcome, is_last=is_last):
            return None if is_last else Stage.QUIET
        if isinstance(outcome, Judged):
            spool.remove(spool.result_folder(series.key, outcome.result.key))
        return Stage.QUIET

    def _examine(self, analyst: AnalystProcess, job: Job) -> Outcome | Wait:
        attempts = 0
        while attempts < ATTEMPTS:
            started = time.monotonic()
            try:
                outcome = analyst.ready().examine(job)
            except (ChildFailed, AnalysisFailed) as error:
                log_failure("analysis failed", error, series=job.series.key)
                cause, attempts = str(error), attempts + (2 if isinstance(error, ChildTimedOut) else 1)
            else:
                if isinstance(outcome, Judged):
                    metrics.ANALYSIS_SECONDS.observe(time.monotonic() - started)
                return outcome
        job = replace(job, set_aside=f"The images could not be decoded and analysed: {cause}.")
        outcome = analyst.ready().examine(job)
        if not isinstance(outcome, Wait):
            audit.note(self._store, "set aside", audit.NODE, job.series.key, error=cause)
        return outcome

    def _namesakes(
        self, analyst: AnalystProcess, state: results.Snapshot
    ) -> list[tuple[list[str] | None, Result]]:
        earlier = [(other, result) for other, result in state.namesakes if other.place < state.series.place]
        return [(self._pixels(analyst, other, result), result) for other, result in earlier]

    def _pixels(self, analyst: AnalystProcess, series: Series, result: Result | None) -> list[str] | None:
        """Release 0.1.0 kept no hashes, so they are taken from its files when first needed."""
        if series.pixels is None and series.has_images and result and not result.provisional:
            with suppress(ChildFailed, OSError):
                results.pixels_read(self._store, series.key, pixels := analyst.ready().pixels_of(result))
                return pixels
        return series.pixels

    def _too_old(self, series: Series) -> str | None:
        limit = self._store.settings.max_study_age_days
        with suppress(ValueError):
            # Old equipment writes 1999.12.31.
            studied = datetime.strptime(series.study_date.replace(".", "").replace("-", ""), "%Y%m%d").date()
            if limit is not None and (date.fromtimestamp(series.last_at) - studied).days > limit:
                return f"the study is more than {limit} days old (max_study_age_days)"
        return None

    def _follow_up(self, analyst: AnalystProcess, state: results.Snapshot) -> None:
        store, current = self._store, state.current
        if current and not current.finished:
            requested: set[str] = {kind for peer in store.settings.peers for kind in peer.objects}
            results.objects_built(store, state.series, current, *_build_objects(analyst, current, requested))
        if current and state.series.stale:
            self._amend(analyst, state.series.key)
        if (given := state.misfiled) and given.library_case:
            try:
                reviews.refile(
                    store,
                    given.series_key,
                    audit.NODE,
                    lambda now: analyst.ready().refile(str(now.library_case), now.diagnosis, current),
                )
            except Exception as error:
                if is_outage(error):
                    raise
                audit.note(store, "library failed", audit.NODE, given.series_key, error=describe(error))
        for result in state.results:
            if result.standing == Standing.WITHDRAWING:
                analyst.ready().build_rejection(result)
                results.withdrawn(store, result)

    def _amend(self, analyst: AnalystProcess, key: str) -> None:
        """Starts again if the context changes, or the report goes out, while it is being rewritten."""
        store = self._store
        while (state := results.snapshot(store, key)) and (current := state.current) and state.series.stale:
            context = studies.context_for(store, key, state.series.patient_id)
            new = analyst.ready().amend(current, context, amendments.has_gone_out(store, current))
            stands = amendments.amended(store, state.series, current, context, new)
            if new and not (stands and new.result.revision > current.revision):
                store.spool.remove(store.spool.result_folder(key, current.key if stands else new.result.key))


def _has_loose_ends(state: results.Snapshot) -> bool:
    is_unfinished = state.current is not None and (state.series.stale or not state.current.finished)
    return (
        is_unfinished
        or bool(state.misfiled)
        or any(r.standing == Standing.WITHDRAWING for r in state.results)
    )


def _build_objects(
    analyst: AnalystProcess, result: Result, requested: set[str]
) -> tuple[list[str], str | None]:
    for _ in range(ATTEMPTS):
        try:
            return analyst.ready().build_objects(result, requested)
        except Exception as error:
            if is_outage(error):
                raise
            cause = describe(error)
    return [], cause
