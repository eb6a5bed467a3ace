import numpy as np
import pytest
from scipy import ndimage

from benchmarks.drawing import noisy, with_pleural_air
from monteret.settings import ModelSettings
from pipeline.terms import Condition, Region, Side, State

EMPHYSEMA = Condition.EMPHYSEMA


def with_holes(phantom, lung, share):
    texture = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal(lung.shape), 1.5)
    return phantom.painted(lung & (texture > np.quantile(texture, 1 - share)), -1000)


def with_air(phantom, side, thickness_mm):
    return phantom.with_scan(volume=with_pleural_air(phantom.scan, phantom.anatomy, side, thickness_mm).volume)


def test_holes_are_emphysema_on_their_side_and_raise_no_warning(phantom):
    evidence = with_holes(phantom, phantom.left, 0.2).measured(EMPHYSEMA)
    (finding,) = evidence.findings
    assert (finding.side, evidence.strongest(EMPHYSEMA).state) == (Side.LEFT, State.PRESENT)
    assert finding.measurements["share_percent"] == pytest.approx(20, rel=0.25)
    assert not evidence.limitations


def test_a_share_just_under_the_threshold_is_uncertain(phantom):
    assert with_holes(phantom, phantom.left, 0.045).measured(EMPHYSEMA).strongest(EMPHYSEMA).state is State.UNCERTAIN


def test_noise_is_no_emphysema(phantom):
    grainy = phantom.with_scan(volume=noisy(phantom.scan, 80).volume)
    assert np.mean(grainy.scan.volume.hu[phantom.left] < -950) > 0.1
    assert grainy.measured(EMPHYSEMA).strongest(EMPHYSEMA).state is State.ABSENT


def test_thick_slices_rule_nothing_out(phantom):
    assessment = phantom.with_scan(slice_thickness_mm=5).measured(EMPHYSEMA).strongest(EMPHYSEMA)
    assert assessment.state is State.NOT_ASSESSED


@pytest.mark.parametrize("thickness_mm", [5, 8, 14, 40])
def test_pleural_air_is_never_emphysema(phantom, thickness_mm):
    evidence = with_air(phantom, Side.RIGHT, thickness_mm).measured(EMPHYSEMA)
    assert evidence.strongest(EMPHYSEMA).state is State.NOT_ASSESSED


def test_pleural_air_is_warned_of_whatever_was_asked_and_is_no_lung_volume(phantom):
    evidence = with_air(phantom, Side.RIGHT, 14).measured(Condition.CARDIOMEGALY)
    assert "Possible right pneumothorax" in evidence.alerts[0]
    assert list(evidence.measurements[Region.LUNG]) == ["left_volume_ml"]


def test_emphysema_is_still_reported_beside_pleural_air(phantom):
    evidence = with_air(with_holes(phantom, phantom.left, 0.2), Side.RIGHT, 14).measured(EMPHYSEMA)
    assert [each.side for each in evidence.findings] == [Side.LEFT]


@pytest.mark.parametrize(("off", "alerts"), [(["emphysema"], 1), (["emphysema", "pleural_air"], 0)])
def test_a_site_can_switch_a_measurement_off(phantom, off, alerts):
    chest = with_air(phantom, Side.RIGHT, 14)
    evidence = ModelSettings(measurements_off=off).load().measure(chest.scan, chest.anatomy)
    assert (evidence.strongest(EMPHYSEMA), len(evidence.alerts)) == (None, alerts)
    assert evidence.strongest(Condition.CARDIOMEGALY)
