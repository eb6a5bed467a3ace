"""The job that turns a complete study into a draft and its messages."""

import faulthandler
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from sqlalchemy import Connection, Engine, insert, select, update
from sqlalchemy.exc import OperationalError

from pipeline.errors import MonteretError, UnavailableError
from pipeline.report import Report
from pipeline.run import Pipeline
from scp_node import outbox
from scp_node.conflicts import CONTESTED, is_contested
from scp_node.destinations import Destination
from scp_node.draft import Draft
from scp_node.faults import log_fault
from scp_node.messages import Message
from scp_node.schema import StudyState, drafts, instances, studies
from scp_node.settings import WorkerSettings
from scp_node.spool import Spool

log = logging.getLogger(__name__)

_STDERR = 2


@dataclass(frozen=True)
class _Claim:
    study_id: int
    revision: int
    attempts: int
    is_contested: bool
    files: Mapping[Path, str]
    """Each with its SOP Instance UID."""


@dataclass(frozen=True)
class _Outcome:
    state: StudyState
    reason: str | None = None
    report: Report | None = None
    fingerprint: str = ""
    messages: Mapping[str, Sequence[Message]] = field(default_factory=dict)


@dataclass(frozen=True)
class Drafter:
    engine: Engine
    spool: Spool
    pipeline: Pipeline
    destinations: Sequence[Destination]
    settings: WorkerSettings

    def draft(self, study_id: int) -> None:
        if claim := self._claim(study_id):
            self._finish(claim, self._decide(claim))

    def _claim(self, study_id: int) -> _Claim | None:
        """The attempt is counted before it is made, since a crash leaves no chance to."""
        with self.engine.begin() as connection:
            study = connection.execute(
                update(studies)
                .where(studies.c.id == study_id, studies.c.state.in_([StudyState.QUEUED, StudyState.DRAFTING]))
                .values(state=StudyState.DRAFTING, attempts=studies.c.attempts + 1)
                .returning(studies)
            ).first()
            if study is None:
                return None
            stored = connection.execute(select(instances).where(instances.c.study_id == study_id))
            files = {self.spool.root / instance.path: instance.sop_uid for instance in stored}
            return _Claim(study_id, study.revision, study.attempts, is_contested(connection, study_id), files)

    def _decide(self, claim: _Claim) -> _Outcome:
        if claim.is_contested:
            return _Outcome(StudyState.HELD, CONTESTED)
        if claim.attempts > self.settings.attempts:
            return _Outcome(StudyState.FAILED, f"its analysis was cut off {self.settings.attempts} times")
        try:
            with _exit_after(self.settings.timeout_seconds):
                return self._analyse(claim)
        except (UnavailableError, OperationalError):
            raise
        except MonteretError as error:
            return _Outcome(StudyState.FAILED, str(error))
        except Exception as error:  # noqa: BLE001 - it is logged, and the study fails visibly
            return _Outcome(StudyState.FAILED, log_fault(log, f"Study {claim.study_id} could not be analysed", error))

    def _analyse(self, claim: _Claim) -> _Outcome:
        analysis = self.pipeline.analyse_study(sorted(claim.files))
        report = analysis.report
        if analysis.series is None:
            return _Outcome(StudyState.SKIPPED, report.reason, report)
        # Building evidence can be what ran out of time or memory, so the last of several attempts does without it.
        draft = Draft.issue(analysis, with_evidence=claim.attempts < max(self.settings.attempts, 2))
        analysed = sorted(claim.files[file] for file in draft.files)
        return _Outcome(
            StudyState.DRAFTED,
            report=report,
            fingerprint=sha256("\n".join([*analysed, repr(draft.identity), report.text]).encode()).hexdigest(),
            messages={destination.key: destination.messages(draft) for destination in self.destinations},
        )

    def _finish(self, claim: _Claim, outcome: _Outcome) -> None:
        """The state, the draft and its messages commit together, and only if no image has arrived meanwhile."""
        passed_over = [note.model_dump() for note in outcome.report.passed_over] if outcome.report else []
        with self.engine.begin() as connection:
            finished = connection.execute(
                update(studies)
                .where(studies.c.id == claim.study_id, studies.c.revision == claim.revision)
                .where(studies.c.state == StudyState.DRAFTING)
                .values(state=outcome.state, reason=outcome.reason, passed_over=passed_over)
            )
            if not finished.rowcount:
                log.info("Study %d changed while it was analysed", claim.study_id)
                return
            if outcome.state is StudyState.DRAFTED:
                _store(connection, claim.study_id, outcome)
        # A reason can quote a series description, so it is left to `monteret status`.
        log.info("Study %d is %s", claim.study_id, outcome.state)


def _store(connection: Connection, study_id: int, outcome: _Outcome) -> None:
    assert outcome.report is not None
    last = connection.execute(
        select(drafts.c.version, drafts.c.fingerprint)
        .where(drafts.c.study_id == study_id)
        .order_by(drafts.c.version.desc())
    ).first()
    if last and last.fingerprint == outcome.fingerprint:
        return
    stored = connection.execute(
        insert(drafts)
        .values(
            study_id=study_id,
            version=last.version + 1 if last else 1,
            fingerprint=outcome.fingerprint,
            report=outcome.report.model_dump(mode="json"),
        )
        .returning(drafts.c.id)
    )
    outbox.post(connection, stored.scalar_one(), outcome.messages)


@contextmanager
def _exit_after(seconds: float) -> Iterator[None]:
    """End the process if the block hangs, even inside native code, and log where. The supervisor starts another."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
