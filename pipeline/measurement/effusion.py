"""Pleural effusion, from the fluid that the segmenter outlined."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.evidence import Finding
from pipeline.measurement.chest import Chest
from pipeline.measurement.lesions import Lesion
from pipeline.measurement.lung import FLUID_PARTS, LUNG_PARTS, SOLID_HU
from pipeline.measurement.outcome import Outcome, score
from pipeline.measurement.patches import Patches
from pipeline.measurement.shapes import Field, depth_mm, flooded, grown, peak
from pipeline.measurement.thresholds import Thresholds
from pipeline.outline import Outline, OutlinedFinding
from pipeline.segmentation.resampling import bounding_box, cropped, mask_on, volume_on
from pipeline.terms import Condition, Extent, Region, Side, State
from pipeline.volume import Mask

FLUID_HU = (-20, 35)
"""Ours. Fat lies below this range; muscle, tumour and airless lung lie above it."""
LEAST_VOLUME_ML = 20
"""Ours. A smaller pocket may be an error of the outline."""
UNCLEAR = "dense tissue at the back of the chest could not be told from fluid"
RECESS_MM = 24
LIKE_POOL_HU = 15
"""Ours. Half the way from fluid to muscle."""


@dataclass(frozen=True)
class _Collection:
    side: Side
    position_lps_mm: tuple[float, float, float]
    volume_ml: float
    depth_mm: float
    median_hu: float
    outline: Outline


def effusion(chest: Chest) -> Outcome:
    least_mm = chest.thresholds.effusion_depth_mm
    found = [_collection(chest, side) for side, part in FLUID_PARTS.items() if chest.anatomy.parts[part].any()]
    figures = {f"{side}_fluid_ml": 0.0 for side in FLUID_PARTS}
    figures |= {f"{each.side}_fluid_ml": round(each.volume_ml) for each in found}

    sizeable = sorted((each for each in found if each.volume_ml >= LEAST_VOLUME_ML), key=lambda each: -each.volume_ml)
    probability = score(max((each.depth_mm for each in sizeable), default=0), least_mm)
    deep = [each for each in sizeable if each.depth_mm >= least_mm]
    watery = [each for each in deep if FLUID_HU[0] <= each.median_hu <= FLUID_HU[1]]
    findings = tuple(_finding(each, chest.thresholds) for each in watery or deep)
    pockets = {each.side for each in found if each.depth_mm >= least_mm}
    pockets |= {each.lung.side for each in chest.patches if _may_be_fluid(each, chest.lesions[each.lung.side])}
    unclear = sorted(pockets - {each.side for each in deep})
    figures = {key: value for key, value in figures.items() if key.partition("_")[0] not in unclear}
    limitations = tuple(f"On the {side}, {UNCLEAR}." for side in unclear)
    if watery:
        limitations += tuple(
            f"Material in the {each.side} pleural space does not measure as simple fluid and was not characterised."
            for each in deep
            if each not in watery
        )
        return Outcome(State.PRESENT, probability, findings=findings, figures=figures, limitations=limitations)
    if deep:
        reason = "the material in the pleural space does not measure as simple fluid"
        return Outcome(State.UNCERTAIN, 0.5, reason=reason, findings=findings, figures=figures, limitations=limitations)
    if unclear:
        return Outcome(State.NOT_ASSESSED, reason=UNCLEAR)
    return Outcome(State.ABSENT, probability, reach=f"of {least_mm:g} mm or more in depth", figures=figures)


def _may_be_fluid(patches: Patches, lesions: Iterable[Lesion]) -> bool:
    """Whether what was taken for consolidation or a doubtful mass lies where fluid would, and measures as it does."""
    lung, dense = patches.lung, patches.consolidation
    for lesion in lesions:
        if lesion.bulky and not lesion.sure:
            dense = dense | mask_on(lesion.mask, lesion.grid, lung.grid)
    if lung.volume_ml(dense) < LEAST_VOLUME_ML:
        return False
    lung_behind = np.logical_or.accumulate((lung.interior & (lung.smooth_hu < SOLID_HU))[:, ::-1], axis=1)[:, ::-1]
    watery = (lung.smooth_hu >= FLUID_HU[0]) & (lung.smooth_hu <= FLUID_HU[1])
    return lung.volume_ml(dense & watery & ~lung_behind) >= LEAST_VOLUME_ML


def _collection(chest: Chest, side: Side) -> _Collection:
    anatomy = chest.anatomy
    hemithorax = anatomy.parts[FLUID_PARTS[side]] | anatomy.parts[LUNG_PARTS[side]]
    box = bounding_box(hemithorax, margin=4)
    pool, grid = anatomy.parts[FLUID_PARTS[side]][box], cropped(anatomy.grid, box)
    hu = volume_on(chest.scan.volume, grid).hu.astype(np.float32)
    inside_mm = depth_mm(pool, grid.spacing_mm)
    # Fluid that is trapped away from the midclavicular line still has a thickness.
    thickness_mm = 2 * float(inside_mm.max()) - min(grid.spacing_mm)
    median_hu = float(np.median(hu[inside_mm >= inside_mm.max() / 2]))
    fluid = _with_recesses(pool, hu, median_hu, round(RECESS_MM / min(grid.spacing_mm)))
    return _Collection(
        side,
        grid.position_lps_mm(peak(inside_mm)),
        volume_ml=np.count_nonzero(fluid) * grid.voxel_ml,
        depth_mm=max(_midclavicular_voxels(pool) * grid.spacing_mm[1], thickness_mm),
        median_hu=median_hu,
        outline=Outline.of(fluid, grid),
    )


def _with_recesses(pool: Mask, hu: Field, median_hu: float, steps: int) -> Mask:
    """The segmenter's rounded outline leaves out the gutter beside the spine and the thin end of the meniscus."""
    if not FLUID_HU[0] <= median_hu <= FLUID_HU[1]:
        return pool
    alike = np.abs(ndimage.gaussian_filter(hu, 0.7) - median_hu) < LIKE_POOL_HU
    recesses = flooded(pool, alike, steps) & ~pool
    # An edge is mixed with the lung or the wall, and so is not alike.
    return pool | (grown(recesses, 1) & (hu > SOLID_HU) & (hu < median_hu + 2 * LIKE_POOL_HU))


def _midclavicular_voxels(fluid: Mask) -> int:
    """The longest run from front to back, halfway across the hemithorax that fills the array."""
    run = longest = np.zeros(fluid.shape[0], dtype=int)
    for row in fluid[:, :, fluid.shape[2] // 2].T:
        run = (run + 1) * row
        longest = np.maximum(longest, run)
    # The outline can leak forward for a slice or two where it meets the diaphragm.
    return int(ndimage.median_filter(longest, 7).max())


def _finding(collection: _Collection, thresholds: Thresholds) -> Finding:
    extent = Extent.MILD
    if collection.depth_mm > thresholds.large_effusion_depth_mm:
        extent = Extent.SEVERE
    elif collection.depth_mm > thresholds.moderate_effusion_depth_mm:
        extent = Extent.MODERATE
    return OutlinedFinding(
        condition=Condition.PLEURAL_EFFUSION,
        region=Region.PLEURA,
        side=collection.side,
        position_lps_mm=collection.position_lps_mm,
        measurements={"volume_ml": round(collection.volume_ml), "depth_mm": round(collection.depth_mm)},
        extent=extent,
        outline=collection.outline,
    )
