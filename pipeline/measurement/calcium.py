"""Calcium in the coronary arteries and in the wall of the aorta."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from pipeline.evidence import Finding
from pipeline.measurement.chest import Chest
from pipeline.measurement.deposits import CALCIUM_HU, SLICE_MM, Deposit, Mediastinum
from pipeline.measurement.outcome import Outcome, score
from pipeline.measurement.thresholds import Thresholds
from pipeline.outline import Outline, OutlinedFinding
from pipeline.terms import Condition, Coverage, Extent, Region, State
from pipeline.volume import Mask

AGATSTON_STEPS_HU = (CALCIUM_HU, 200, 300, 400)
"""A plaque's area in a slice is weighted by how many of these its peak reaches (Agatston 1990)."""
AGATSTON_KV = 120
"""The only tube voltage at which those steps hold."""
LEAST_FAT_SHARE = 0.03
"""Ours. The coronary arteries run in fat, and the valves and their rings do not."""
PLAQUE_ABOVE_BLOOD_HU = 200
"""Ours. Streaks, and the bright rim that a kernel draws beside the lung, are fainter at their peak."""
REACH = "of more than minimal extent"
BY_CONTRAST = "contrast in the blood hides calcium"
BY_BULK = "dense tissue there is too bulky, or too near bone, to be told from calcium"
UNREAD_MM3 = 500
THICKEST_SLICE_MM = 5
"""Both are ours. Beyond them no negative is given."""
BY_DEVICE = "a device between the lungs looks like calcium"


def coronary_calcium(chest: Chest) -> Outcome:
    if chest.has_contrast:
        return Outcome(State.NOT_ASSESSED, reason=BY_CONTRAST)
    if chest.has_central_material:
        return Outcome(State.NOT_ASSESSED, reason=BY_DEVICE)
    middle, thresholds = chest.mediastinum, chest.thresholds
    plaques = _coronary_plaques(middle)
    units = round(sum(_agatston(each, middle) for each in plaques))
    is_whole = chest.anatomy.coverage[Region.HEART] is Coverage.FULL
    is_scorable = is_whole and not (chest.thick_slices or middle.is_blurred) and chest.scan.tube_kv == AGATSTON_KV
    figures = {"agatston_score": units} if is_scorable else {}
    probability = score(units, thresholds.coronary_calcium_score)
    if units < thresholds.coronary_calcium_score:
        if not is_whole:
            return Outcome(State.NOT_ASSESSED, reason="the heart is only partly in the scan")
        return _unless_blind(Outcome(State.ABSENT, probability, reach=REACH, figures=figures), chest, _heart(middle))
    condition = Condition.CORONARY_ARTERY_WALL_CALCIFICATION
    if not any(_is_dense(each, middle) for each in plaques):
        faint = _finding(condition, Region.HEART, plaques, middle)
        return Outcome(State.UNCERTAIN, 0.5, reason="it is faint, and may come from motion", findings=(faint,))
    grade = _grade(units, thresholds) if is_whole else None
    finding = _finding(condition, Region.HEART, plaques, middle, grade, figures)
    return Outcome(State.PRESENT, probability, findings=(finding,), figures=figures)


def aortic_calcium(chest: Chest) -> Outcome:
    middle, least_mm3 = chest.mediastinum, chest.thresholds.aortic_calcium_mm3
    if not middle.aorta.any():
        return Outcome(State.NOT_ASSESSED, reason="the aorta could not be outlined")
    # Dense contrast and leads come down the veins, in front.
    veins_mislead = chest.has_contrast or chest.has_central_material
    plaques = [each for each in _aortic_plaques(middle) if not veins_mislead or middle.is_behind_airways(each)]
    volume_mm3 = round(sum(map(middle.volume_mm3, plaques)))
    probability, figures = score(volume_mm3, least_mm3), {"aortic_calcium_mm3": volume_mm3}
    if volume_mm3 >= least_mm3:
        finding = _finding(Condition.ARTERIAL_WALL_CALCIFICATION, Region.MEDIASTINUM, plaques, middle)
        return Outcome(State.PRESENT, probability, findings=(finding,), figures={} if veins_mislead else figures)
    if veins_mislead:
        return Outcome(State.NOT_ASSESSED, reason=BY_CONTRAST if chest.has_contrast else BY_DEVICE)
    negative = Outcome(State.ABSENT, probability, reach=f"{REACH} in the arch or descending aorta", figures=figures)
    return _unless_blind(negative, chest, _wall(middle))


def _unless_blind(negative: Outcome, chest: Chest, zone: Mask) -> Outcome:
    middle = chest.mediastinum
    if max(chest.scan.slice_thickness_mm, middle.grid.spacing_mm[0]) > THICKEST_SLICE_MM + 0.01:
        return Outcome(State.NOT_ASSESSED, reason=f"the slices are more than {THICKEST_SLICE_MM} mm thick or apart")
    if middle.unread_mm3(zone, middle.blood_hu + PLAQUE_ABOVE_BLOOD_HU) >= UNREAD_MM3:
        return Outcome(State.NOT_ASSESSED, reason=BY_BULK)
    return negative


def _heart(middle: Mediastinum) -> Mask:
    """With the fat round it."""
    regions = middle.anatomy.regions
    others = middle.near(regions[Region.TRACHEA_BRONCHI] | regions[Region.BONE] | middle.aorta, 4)
    return middle.near(regions[Region.HEART], 6) & ~others & ~middle.near(regions[Region.LUNG], 2)


def _wall(middle: Mediastinum) -> Mask:
    return middle.near(middle.aorta, 6) & ~middle.near(middle.anatomy.regions[Region.TRACHEA_BRONCHI], 4)


def _coronary_plaques(middle: Mediastinum) -> list[Deposit]:
    regions, place = middle.anatomy.regions, _heart(middle)
    in_place = (each for each in middle.deposits if middle.share(each, place) > 0.5)
    # Noise leaves faint specks, and so does a moving border with the lung.
    border = middle.near(regions[Region.LUNG], 8)
    steady = (
        each for each in in_place if _is_dense(each, middle) or not (middle.is_blurred or middle.share(each, border))
    )
    return [each for each in steady if middle.fat_share(each) >= LEAST_FAT_SHARE]


def _aortic_plaques(middle: Mediastinum) -> list[Deposit]:
    wall = _wall(middle)
    return [each for each in middle.deposits if _is_dense(each, middle) and middle.share(each, wall) >= 0.7]


def _is_dense(deposit: Deposit, middle: Mediastinum) -> bool:
    return bool(deposit.hu.max() >= middle.blood_hu + PLAQUE_ABOVE_BLOOD_HU)


def _agatston(plaque: Deposit, middle: Mediastinum) -> float:
    slices = plaque.voxels[:, 0]
    levels, pixels = np.unique(slices, return_counts=True)
    weights = np.digitize(ndimage.maximum(plaque.hu, slices, levels), AGATSTON_STEPS_HU)
    return float(weights @ pixels) * 1000 * middle.grid.voxel_ml / SLICE_MM


def _grade(units: float, thresholds: Thresholds) -> Extent:
    if units >= thresholds.severe_coronary_calcium_score:
        return Extent.SEVERE
    return Extent.MODERATE if units >= thresholds.moderate_coronary_calcium_score else Extent.MILD


def _finding(
    condition: Condition,
    region: Region,
    plaques: Sequence[Deposit],
    middle: Mediastinum,
    grade: Extent | None = None,
    figures: dict[str, int] | None = None,
) -> Finding:
    """It points at the densest voxel of the largest plaque."""
    largest = max(plaques, key=lambda each: len(each.hu))
    return OutlinedFinding(
        condition=condition,
        region=region,
        position_lps_mm=middle.grid.position_lps_mm(largest.voxels[largest.hu.argmax()]),
        measurements=figures or {},
        extent=grade,
        outline=Outline.of(middle.mask_of(plaques), middle.grid),
    )
