import pytest
from pydicom.sr.codedict import codes as dictionary

from pipeline import codes
from pipeline.observations import observations
from pipeline.report import ConditionReport, Report
from pipeline.terms import Condition, Region, State
from tests.support.reports import sample_report


def test_a_doubtful_mass_beside_a_sure_nodule_keeps_its_name_and_its_doubt():
    report = sample_report()
    [nodule] = report.findings
    mass = nodule.model_copy(update={"measurements": {"diameter_mm": 30.5}, "state": State.UNCERTAIN})
    conditions = {**report.conditions, Condition.ATELECTASIS: ConditionReport(state=State.PRESENT)}
    found = observations(report.model_copy(update={"findings": (mass, nodule), "conditions": conditions}))
    assert [(each.title, each.figures, each.concept.meaning, each.state) for each in found] == [
        ("1. Possible left mass", "diameter 31 mm", "Mass", State.UNCERTAIN),
        ("2. Left pulmonary nodule", "diameter 12 mm", "Nodule", State.PRESENT),
        ("3. Atelectasis", "", "Atelectasis", State.PRESENT),
    ]


def test_a_report_stored_before_findings_had_states_and_images_still_opens():
    stored = sample_report().model_dump(mode="json", exclude={"findings": {0: {"state", "image_number", "image_uid"}}})
    assert Report.model_validate(stored) == sample_report()


def test_every_condition_and_region_has_a_code_of_its_own():
    assert (set(codes.CONDITIONS), set(codes.REGIONS)) == (set(Condition), set(Region))
    assert len({each.value for each in (*codes.CONDITIONS.values(), *codes.REGIONS.values())}) == 28


@pytest.mark.parametrize("table", [codes.REGIONS, codes.SIDES, codes.STATES, codes.EXTENTS])
def test_codes_agree_with_pydicoms_dictionary(table):
    for concept in table.values():
        assert getattr(dictionary.SCT, concept.meaning.title().replace(" ", "")).value == concept.value
