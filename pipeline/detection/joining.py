"""The detector's lesions and fluid, joined to the segmenter's masks. The constants are ours."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.special import logit

from pipeline.detection.candidates import Marks
from pipeline.lesion import Lesion
from pipeline.segmentation import morphology as shape
from pipeline.segmentation.anatomy import FLUID_PARTS, LUNG_PARTS, Anatomy, Part
from pipeline.segmentation.resampling import mask_on
from pipeline.segmentation.tissue import AERATED_HU
from pipeline.terms import Region, Side
from pipeline.volume import Mask

LEAST_POOL_ML = 2
FAINTEST_FLUID = 0.1
"""A sure pool is followed out to this probability, since its thin edges are marked faintly."""
MOST_BEFORE_LUNG = 0.25
BESIDE_LUNG_MM = 4
BESIDE_LESION_MM = 8


def joined(anatomy: Anatomy, lesions: Sequence[Lesion], marks: Marks) -> Anatomy:
    """Each lesion becomes part of the lung on its side, and each pool part of that side's pleura."""
    parts, by_side = dict(anatomy.parts), {side: list[Lesion]() for side in LUNG_PARTS}
    solid = np.zeros(anatomy.grid.shape, bool)
    for lesion in lesions:
        mask = mask_on(lesion.mask, lesion.grid, anatomy.grid)
        index = np.rint(anatomy.grid.index_zyx(lesion.position_lps_mm)).astype(int)
        mask[*np.clip(index, 0, np.array(mask.shape) - 1)] = True
        by_side[side := _side_of(mask, anatomy)].append(lesion)
        parts[LUNG_PARTS[side]] = parts[LUNG_PARTS[side]] | mask
        solid |= mask
    for pool in _pools(anatomy, marks):
        part = FLUID_PARTS[_side_of(pool, anatomy)]
        parts[part] = parts[part] | pool
    for part in FLUID_PARTS.values():
        parts[part] = parts[part] & ~solid
    fluid = parts[Part.LEFT_FLUID] | parts[Part.RIGHT_FLUID]
    parts[Part.LEFT_LUNG] = parts[Part.LEFT_LUNG] & ~fluid
    parts[Part.RIGHT_LUNG] = parts[Part.RIGHT_LUNG] & ~fluid & ~parts[Part.LEFT_LUNG]
    lungs = parts[Part.LEFT_LUNG] | parts[Part.RIGHT_LUNG]
    regions = {region: mask & ~lungs & ~fluid for region, mask in anatomy.regions.items()}
    regions |= {Region.LUNG: lungs, Region.PLEURA: regions[Region.PLEURA] | fluid}
    return replace(anatomy, regions=regions, parts=parts, lesions={side: tuple(each) for side, each in by_side.items()})


def _pools(anatomy: Anatomy, marks: Marks) -> list[Mask]:
    """Those that touch a lung, as ascites does not, and have little lung behind them, as the liver's dome has."""
    sure = shape.without_specks(mask_on(marks.fluid > 0, marks.grid, anatomy.grid), LEAST_POOL_ML)
    if not sure.any():
        return []
    faint = mask_on(marks.fluid > logit(FAINTEST_FLUID), marks.grid, anatomy.grid)
    beside_lung = shape.dilated(anatomy.regions[Region.LUNG], BESIDE_LUNG_MM)
    labels, count = ndimage.label(shape.touching(shape.touching(faint, sure), beside_lung))
    aerated = anatomy.regions[Region.LUNG] & mask_on(marks.hu < AERATED_HU, marks.grid, anatomy.grid)
    before_lung = shape.beyond(aerated, 1, -1)
    pools = (labels == label for label in range(1, count + 1))
    return [pool for pool in pools if before_lung[pool].mean() <= MOST_BEFORE_LUNG]


def _side_of(mask: Mask, anatomy: Anatomy) -> Side:
    """Of the lung that it lies most against, or else of the body."""
    near = shape.dilated(mask, BESIDE_LESION_MM)
    left, right = (np.count_nonzero(near & anatomy.parts[LUNG_PARTS[side]]) for side in (Side.LEFT, Side.RIGHT))
    if left == right:
        left, right = np.nonzero(mask)[2].mean(), np.nonzero(anatomy.parts[Part.BODY])[2].mean()
    return Side.LEFT if left > right else Side.RIGHT
