"""Reports that a radiologist has signed. Once a study has one, no draft goes out for it."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, any_, delete, exists, func, insert, or_, select, update

from scp_node import audit
from scp_node.schema import UNDELIVERED, WITHDRAWALS, DeliveryState, MessageKind, deliveries, drafts, studies
from scp_node.schema import signed_reports as reports

log = logging.getLogger(__name__)

SIGNED = "its study is signed"
_ONE_AT_A_TIME = int.from_bytes(b"MRETsign")
_IS_ITS_REPORT = or_(
    # A Study UID has been seen under two patients, and an accession number under three.
    and_(
        reports.c.study_uid == studies.c.study_uid,
        or_(func.cardinality(reports.c.patient_ids) == 0, studies.c.patient_id == any_(reports.c.patient_ids)),
    ),
    and_(studies.c.accession == any_(reports.c.numbers), studies.c.patient_id == any_(reports.c.patient_ids)),
)


@dataclass(frozen=True, repr=False)
class SignedReport:
    """The columns of its table. None of the lists has an empty value."""

    source: str
    study_uid: str
    patient_ids: list[str]
    """The medical record number first."""
    numbers: list[str]
    """Any may be the accession number."""
    is_chest_ct: bool
    is_correction: bool
    signed_at: str
    text: str
    findings: str
    names: list[str]
    identifiers: list[str]


def store(connection: Connection, report: SignedReport, actor: str, *, is_withdrawn: bool = False) -> None:
    """A withdrawn report loses its text. Its study stays signed, since the RIS's result is no longer ours to fill."""
    connection.execute(select(func.pg_advisory_xact_lock(_ONE_AT_A_TIME)))
    its_studies, values = _locked_studies(connection, report), asdict(report)
    earlier = _earlier(connection, report, its_studies)
    if is_withdrawn:
        values |= {"text": "", "findings": ""}
    elif earlier and not report.findings:  # An addendum alone.
        values |= {"text": f"{earlier.text}\n\n{report.text}".strip(), "findings": earlier.findings}
    if earlier is None and not is_withdrawn:
        report_id = connection.execute(insert(reports).values(values).returning(reports.c.id)).scalar_one()
    elif earlier and _replaces(report, earlier, is_withdrawn=is_withdrawn):
        report_id = earlier.id
        # What was learnt is filed under the first patient ID, and a correction need not repeat every name.
        for key in ("patient_ids", "names", "identifiers"):
            values[key] = list(dict.fromkeys([*getattr(earlier, key), *values[key]]))
        connection.execute(
            update(reports).where(reports.c.id == report_id).values(**values, revision=earlier.revision + 1)
        )
    else:
        return
    for study in its_studies:
        if study.signed_report_id in (None, report_id) or report.is_chest_ct:
            _sign(connection, study.id, report_id)
            what = "withdrawn" if is_withdrawn else "corrected" if earlier else "final"
            audit.record(connection, actor, audit.Action.SIGNED, study.id, f"{what} {report.source}")
            log.info("Study %d is signed", study.id)


def find_report(connection: Connection, study_id: int) -> None:
    """For a study whose report came before its images, or before this draft. The caller holds the study's lock."""
    study = connection.execute(select(studies).where(studies.c.id == study_id)).one()
    nearby = or_(reports.c.study_uid == study.study_uid, reports.c.patient_ids.contains([study.patient_id]))
    found = select(reports.c.id).join(studies, _IS_ITS_REPORT).where(studies.c.id == study_id, nearby)
    best = found.order_by(reports.c.is_chest_ct.desc(), reports.c.id.desc())
    if report_id := study.signed_report_id or connection.scalar(best):
        _sign(connection, study_id, report_id)


def drop_unpaired(connection: Connection, which: ColumnElement[bool]) -> None:
    is_paired = exists().where(studies.c.signed_report_id == reports.c.id)
    connection.execute(delete(reports).where(which, ~is_paired))


def _locked_studies(connection: Connection, report: SignedReport) -> list[Row[Any]]:
    its_patient = studies.c.patient_id.in_(report.patient_ids)
    by_uid = [studies.c.study_uid == report.study_uid, *([its_patient] if report.patient_ids else [])]
    found = select(studies).where(or_(and_(*by_uid), studies.c.accession.in_(report.numbers) & its_patient))
    return list(connection.execute(found.order_by(studies.c.id).with_for_update(key_share=True)))


def _earlier(connection: Connection, report: SignedReport, its_studies: list[Row[Any]]) -> Row[Any] | None:
    """The same order's. A study that served two orders, such as a chest and an abdomen, has a report for each."""
    same_order = and_(
        reports.c.patient_ids.overlap(report.patient_ids),
        reports.c.numbers == report.numbers if report.numbers else reports.c.study_uid == report.study_uid,
    )
    paired = reports.c.id.in_([study.signed_report_id for study in its_studies if study.signed_report_id])
    for row in connection.execute(select(reports).where(or_(same_order, paired)).order_by(reports.c.id.desc())):
        if not (row.numbers and report.numbers) or set(row.numbers) & set(report.numbers):
            return row
    return None


def _replaces(report: SignedReport, earlier: Row[Any], *, is_withdrawn: bool) -> bool:
    """Interface engines send messages twice, and out of order."""
    if not is_withdrawn and report.text in earlier.text and report.findings in ("", earlier.findings):
        return False
    if earlier.is_correction and not report.is_correction:
        return bool(report.signed_at > earlier.signed_at)
    return bool(report.signed_at >= earlier.signed_at or report.is_correction > earlier.is_correction)


def _sign(connection: Connection, study_id: int, report_id: int) -> None:
    """It waits for any message that is on its way."""
    signed = {"signed_report_id": report_id, "needs_comparing": True}
    connection.execute(update(studies).where(studies.c.id == study_id).values(signed))
    its = update(deliveries).where(deliveries.c.draft_id.in_(select(drafts.c.id).where(drafts.c.study_id == study_id)))
    connection.execute(
        its.where(deliveries.c.state.in_(UNDELIVERED), deliveries.c.kind.not_in(WITHDRAWALS)).values(
            state=DeliveryState.CANCELLED, reason=SIGNED, due_at=None
        )
    )
    park_retractions(connection, study_id)


def park_retractions(connection: Connection, study_id: int) -> None:
    """At a RIS one would land on the signed report, and only a person can say whether it should."""
    connection.execute(
        update(deliveries)
        .where(deliveries.c.draft_id.in_(select(drafts.c.id).where(drafts.c.study_id == study_id)))
        .where(deliveries.c.state == DeliveryState.PENDING, deliveries.c.kind == MessageKind.RETRACTION)
        .where(deliveries.c.destination.startswith("ris:"))
        .values(state=DeliveryState.PARKED, reason=SIGNED, due_at=None)
    )
