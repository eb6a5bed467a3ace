import numpy as np
import pytest

from pipeline.segmentation.anatomy import Part
from pipeline.terms import Condition, Side, State, Zone

NODULE = Condition.LUNG_NODULE


@pytest.mark.parametrize("diameter_mm", [7, 10, 20, 34])
def test_a_ball_is_measured_within_a_tenth(phantom, diameter_mm):
    evidence = phantom.with_ball((54, 5, -8), diameter_mm).measured()
    (finding,) = evidence.findings
    assert (finding.condition, finding.side) == (NODULE, Side.LEFT)
    assert evidence.strongest(NODULE).state is State.PRESENT
    assert finding.position_lps_mm == pytest.approx((54, 5, -8), abs=1.5)
    assert finding.measurements["diameter_mm"] == pytest.approx(diameter_mm, rel=0.1)


def test_nodules_come_largest_first_with_their_side_and_zone(phantom):
    findings = phantom.with_ball((55, 0, -20), 8).with_ball((-48, 0, 24), 12).measured(NODULE).findings
    assert [(each.side, each.zone) for each in findings] == [(Side.RIGHT, Zone.UPPER), (Side.LEFT, Zone.LOWER)]


def test_a_nodule_on_a_vessel_is_parted_from_it(phantom):
    (finding,) = phantom.with_ball((60, 0, 9), 12).measured(NODULE).findings
    assert finding.measurements["long_axis_mm"] < 15


def test_a_nodule_on_the_pleura_is_found_though_the_mask_leaves_it_out(phantom):
    dent = (phantom.x - 78) ** 2 + phantom.y**2 + phantom.z**2 <= 7**2
    dented = phantom.with_ball((78, 0, 0), 14).with_anatomy(parts={Part.LEFT_LUNG: phantom.left & ~dent})
    (finding,) = dented.measured(NODULE).findings
    assert np.linalg.norm(np.subtract(finding.position_lps_mm, (78, 0, 0))) < 5


def test_the_threshold_decides_what_is_reported_and_how_far_a_negative_reaches(phantom):
    evidence = phantom.with_ball((54, 5, -8), 8).measured(NODULE, nodule_diameter_mm=12)
    assert not evidence.findings
    assert "12 mm or more" in evidence.strongest(NODULE).reach


@pytest.mark.parametrize(("slice_mm", "reach"), [(1.5, " 10 mm or more"), (5, " 15 mm or more")])
def test_a_negative_reaches_less_far_on_thick_slices(phantom, slice_mm, reach):
    assert reach in phantom.with_scan(slice_thickness_mm=slice_mm).measured(NODULE).strongest(NODULE).reach


def test_a_mass_with_an_open_bronchus_may_be_consolidation(phantom):
    bronchus = ((phantom.x - 56) ** 2 + (phantom.z + 4) ** 2 <= 1.5**2) & phantom.left
    evidence = phantom.with_ball((52, 0, -6), 40).painted(bronchus, -400).measured()
    assert [each.condition for each in evidence.findings] == [NODULE]
    assert evidence.strongest(NODULE).state is evidence.strongest(Condition.CONSOLIDATION).state is State.UNCERTAIN


def test_doubt_about_a_mass_is_stated_beside_a_sure_nodule(phantom):
    bronchus = ((phantom.x - 56) ** 2 + (phantom.z + 4) ** 2 <= 1.5**2) & phantom.left
    evidence = phantom.with_ball((52, 0, -6), 40).painted(bronchus, -400).with_ball((-54, 5, -8), 10).measured(NODULE)
    assert [(each.side, each.state) for each in evidence.findings] == [
        (Side.LEFT, State.UNCERTAIN),
        (Side.RIGHT, State.PRESENT),
    ]
    assert (evidence.findings[0].remark, evidence.limitations) == ("it may be consolidation or collapse", ())
