import pytest

from pipeline.terms import Condition, Side, State

GLASS, CONSOLIDATION = Condition.LUNG_OPACITY, Condition.CONSOLIDATION


def test_widespread_ground_glass_is_given_as_a_share_of_its_lung(phantom):
    haze = phantom.right & (phantom.y > 5)
    evidence = phantom.painted(haze, -550).measured()
    (finding,) = evidence.findings
    assert (finding.condition, finding.side, evidence.strongest(GLASS).state) == (GLASS, Side.RIGHT, State.PRESENT)
    assert finding.measurements["share_percent"] == pytest.approx(100 * haze.sum() / phantom.right.sum(), rel=0.2)


def test_an_airless_layer_is_consolidation_and_no_mass(phantom):
    layer = phantom.left & (phantom.x > 66)
    evidence = phantom.painted(layer, 50).measured()
    (finding,) = evidence.findings
    assert (finding.condition, finding.side) == (CONSOLIDATION, Side.LEFT)
    assert "in aerated lung" in evidence.strongest(Condition.LUNG_NODULE).reach


@pytest.mark.parametrize(("density", "state"), [(0.13, State.UNCERTAIN), (0.3, State.PRESENT)])
def test_a_rounded_haze_is_measured_and_leaves_nodules_uncertain(phantom, density, state):
    evidence = phantom.with_ball((66, 0, -6), 18, density).measured()
    (finding,) = evidence.findings
    assert (finding.condition, evidence.strongest(GLASS).state) == (GLASS, state)
    assert finding.measurements["diameter_mm"] == pytest.approx(18, rel=0.2)
    assert evidence.strongest(Condition.LUNG_NODULE).state is State.UNCERTAIN


def test_the_pull_of_gravity_is_no_ground_glass(phantom):
    lungs = phantom.left | phantom.right
    evidence = phantom.painted(lungs, -830 + 1.5 * phantom.y).measured(GLASS)
    assert evidence.strongest(GLASS).state is State.ABSENT


def test_lungs_that_are_hazy_throughout_are_never_called_clear(phantom):
    assessment = phantom.painted(phantom.left | phantom.right, -620).measured(GLASS).strongest(GLASS)
    assert assessment.state is State.NOT_ASSESSED
    assert "diffuse disease" in assessment.reason


def test_a_doubtful_patch_stays_in_doubt_and_in_the_draft_beside_a_sure_one(phantom):
    small = phantom.painted(phantom.right & (phantom.y > 24), -550)
    for both in (small.with_ball((55, -18, -8), 16, 0.3), small.painted(phantom.left & (phantom.y > 10), -550)):
        assert [(each.side, each.state) for each in both.measured(GLASS).findings] == [
            (Side.LEFT, None),
            (Side.RIGHT, State.UNCERTAIN),
        ]
