"""One Study UID, or one image, under two patients."""

import logging

from sqlalchemy import ColumnElement, Connection, Select, exists, or_, select, update

from scp_node import audit
from scp_node.schema import StudyState, instances, studies

log = logging.getLogger(__name__)

CONTESTED = "its Study UID has also arrived under another patient ID or issuer"


def is_contested(connection: Connection, study_id: int | ColumnElement[int]) -> bool:
    return bool(connection.scalar(select(exists(_rivals(study_id)))))


def warn_rivals(connection: Connection, study_id: int) -> None:
    """A draft that has already gone out may be the one on the wrong patient."""
    drafted = select(studies.c.id).where(studies.c.id.in_(_rivals(study_id)), studies.c.state == StudyState.DRAFTED)
    connection.execute(
        update(studies)
        .where(studies.c.id.in_(drafted.with_for_update(skip_locked=True)))
        .values(reason=f"its Study UID has since arrived for another patient, as study {study_id}: retract if wrong")
    )


def note_moved_images(connection: Connection, study_id: int) -> None:
    """A PACS that corrects a patient may give the images a new Study UID, and then nothing else shows it."""
    this, theirs, other = studies.alias(), instances.alias(), studies.alias()
    sharing = (
        select(other.c.id)
        .join_from(instances, theirs, theirs.c.sop_uid == instances.c.sop_uid)
        .join(other, other.c.id == theirs.c.study_id)
        .join(this, this.c.id == instances.c.study_id)
        .where(this.c.id == study_id, other.c.patient_id != this.c.patient_id, other.c.study_uid != this.c.study_uid)
        .distinct()
        .limit(10)
    )
    for other_id in connection.scalars(sharing).all():
        log.warning("Study %d has instance UIDs of study %d, which is another patient's", study_id, other_id)
        detail = f"its instance UIDs came again for another patient, as study {study_id}"
        audit.record(connection, audit.NODE, audit.Action.CHANGED, other_id, detail)


def _rivals(study_id: int | ColumnElement[int]) -> Select[int]:
    """Only CT images raise a revision. A dose report may lack the issuer, and a PACS may add one to our own SR."""
    this, other = studies.alias(), studies.alias()
    return select(other.c.id).where(
        this.c.id == study_id,
        this.c.revision > 0,
        other.c.study_uid == this.c.study_uid,
        other.c.id != this.c.id,
        other.c.state != StudyState.RETRACTED,
        or_(other.c.revision > 0, other.c.patient_id != this.c.patient_id),
        or_(this.c.confirmed_at.is_(None), other.c.created_at > this.c.confirmed_at),
    )
