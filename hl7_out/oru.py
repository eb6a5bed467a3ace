"""A report as an HL7 2.5.1 ORU^R01, based on IHE RAD-128."""

import secrets
from collections.abc import Mapping
from datetime import datetime

from hl7apy.core import Message, Segment

from hl7_out.escaping import components, escape
from hl7_out.findings import coded_findings
from hl7_out.settings import RisSettings
from pipeline.dicom_text import one_line
from pipeline.errors import UsageError
from pipeline.identity import Procedure, StudyIdentity
from pipeline.report import Report

VERSION = "2.5.1"
# Table 0123. P would mean an early result that somebody has verified.
STORED_NOT_VERIFIED = "R"
CT_CHEST = Procedure(code="24627-2", scheme="LN", meaning="CT Chest")


def new_control_id() -> str:
    """80 random bits in the 20 characters of MSH-10, so that hosts need not share a counter."""
    return secrets.token_hex(10).upper()


def hold_reason(identity: StudyIdentity) -> str | None:
    """Why a RIS could not match this study's ORU to a patient, if it could not."""
    if not any(character.isalnum() for character in identity.patient_id):
        return "the images have no patient ID"
    if "\\" in identity.patient_id:
        return "the images have more than one patient ID"
    if one_line(identity.patient_id) != identity.patient_id:
        return "the patient ID has characters that HL7 cannot carry"
    return None


def build_oru(
    report: Report, identity: StudyIdentity, ris: RisSettings, *, control_id: str, created_at: datetime
) -> bytes:
    """The message in UTF-8, with a CR after each segment and no MLLP frame."""
    lines = [line for section in report.sections if (line := escape(section.text))]
    if not lines:
        raise UsageError("there is no draft to put in an ORU")
    written_at = created_at.strftime("%Y%m%d%H%M%S%z")

    message = Message("ORU_R01", version=VERSION)
    _fill(message.msh, _header(ris, control_id, written_at))
    result = message.add_group("ORU_R01_PATIENT_RESULT")
    patient = result.add_group("ORU_R01_PATIENT")
    _fill(patient.add_segment("PID"), _patient(identity, ris))
    _fill(patient.add_group("ORU_R01_VISIT").add_segment("PV1"), _visit(identity))
    order = result.add_group("ORU_R01_ORDER_OBSERVATION")
    _fill(order.add_segment("OBR"), _request(identity, ris, written_at))
    _fill(order.add_group("ORU_R01_TIMING_QTY").add_segment("TQ1"), {1: "1", 9: "R^Routine^HL70485"})
    _fill(order.add_group("ORU_R01_OBSERVATION").add_segment("OBX"), _study_observation(identity))
    _fill(order.add_group("ORU_R01_OBSERVATION").add_segment("OBX"), _report_observation(lines))
    # After the draft, which so keeps its place for a RIS that reads it by number.
    for set_id, fields in enumerate(coded_findings(report) if ris.send_coded_findings else (), start=3):
        observation = order.add_group("ORU_R01_OBSERVATION").add_segment("OBX")
        _fill(observation, {1: str(set_id), **fields, 11: STORED_NOT_VERIFIED})
    return f"{message.to_er7()}\r".encode()


Fields = dict[int, str | list[str]]
"""Escaped values by field number. A list holds the repeats of a field."""


def _fill(segment: Segment, fields: Mapping[int, str | list[str]]) -> None:
    for number, value in fields.items():
        name = f"{segment.name}_{number}"
        if isinstance(value, list):
            for repeat in value:
                segment.add_field(name).value = repeat
        elif value:
            setattr(segment, name, value)


def _header(ris: RisSettings, control_id: str, written_at: str) -> Fields:
    return {
        3: ris.sending_application,
        4: ris.sending_facility,
        5: ris.receiving_application,
        6: ris.receiving_facility,
        7: written_at,
        9: "ORU^R01^ORU_R01",
        10: escape(control_id),
        11: "P",
        18: "UNICODE UTF-8",
    }


def _patient(identity: StudyIdentity, ris: RisSettings) -> Fields:
    authority = escape(identity.patient_id_issuer) or _as_subcomponents(ris.assigning_authority)
    return {
        1: "1",
        3: f"{escape(identity.patient_id)}^^^{authority}^PI",
        5: _names(identity.patient_name),
        7: identity.birth_date,
        8: identity.sex,
    }


def _names(dicom_name: str) -> list[str]:
    """One repeat for each of DICOM's alphabetic, ideographic and phonetic groups (table 4000)."""
    names = []
    for group, representation in zip(dicom_name.split("="), ("", "I", "P"), strict=False):
        if group:
            family, given, middle, prefix, suffix = [*group.split("^"), "", "", "", ""][:5]
            names.append(components(family, given, middle, suffix, prefix, "", "", representation))
    # PID-5 is required. HL7's null would tell the RIS to erase the name, so send only the name type "unspecified".
    return names or ["^^^^^^U"]


def _visit(identity: StudyIdentity) -> Fields:
    admission_id = escape(identity.admission_id)
    return {1: "1", 2: "U", 19: admission_id, 51: "V" if admission_id else ""}


def _request(identity: StudyIdentity, ris: RisSettings, written_at: str) -> Fields:
    procedure = identity.procedure or CT_CHEST
    procedure_code = components(procedure.code, procedure.meaning, procedure.scheme)
    return {
        1: "1",
        2: escape(identity.placer_order_number),
        3: escape(identity.filler_order_number),
        4: procedure_code,
        7: _scanned_at(identity),
        18: escape(identity.accession_number),
        19: escape(identity.accession_issuer),
        22: written_at,
        24: "RAD",
        25: STORED_NOT_VERIFIED,
        27: "^^^^^R",
        32: _as_subcomponents(ris.interpreter),
        44: procedure_code,
    }


def _scanned_at(identity: StudyIdentity) -> str:
    if not (identity.study_date and identity.study_time):
        return identity.study_date
    return identity.study_date + identity.study_time[:6] + identity.utc_offset


def _study_observation(identity: StudyIdentity) -> Fields:
    return {1: "1", 2: "ST", 3: "113014^DICOM Study^DCM", 4: "1", 5: escape(identity.study_uid), 11: "O"}


def _report_observation(lines: list[str]) -> Fields:
    """OBX-8 and OBX-15 stay empty: an unreviewed draft asserts neither normality nor urgency."""
    return {1: "2", 2: "TX", 3: "18748-4^Diagnostic Imaging Report^LN", 5: lines, 11: STORED_NOT_VERIFIED}


def _as_subcomponents(setting: str) -> str:
    return setting.replace("^", "&")
