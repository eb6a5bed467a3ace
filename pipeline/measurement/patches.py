"""Patches of ground glass and of consolidation, apart from the vessels and edges that mimic them.

The constants are ours.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.measurement.haze import Spot, spots_in
from pipeline.measurement.lesions import Lesion
from pipeline.measurement.lung import SOLID_HU, Lung
from pipeline.measurement.shapes import flooded, grown, opened
from pipeline.measurement.thresholds import Thresholds
from pipeline.segmentation.resampling import mask_on
from pipeline.volume import Mask

LEAST_PATCH_ML = 0.5
DENSER_THAN_CLEAR = 1.9
"""Ground glass holds this many times the tissue of the patient's clear lung, which a shallow breath makes denser."""
VESSEL_HU = -250
WIDESPREAD_ML = 30
FADE_STEPS = 4


@dataclass(frozen=True, eq=False)
class Patches:
    lung: Lung
    ground_glass: Mask
    consolidation: Mask
    taken: Mask
    """By lesions and consolidation, with their blurred edges."""
    spots: tuple[Spot, ...]
    """Of ground glass, in a lung that has too little of it for them to be parts of a wider process."""

    @property
    def whole_ground_glass(self) -> Mask:
        """With the vessels in it, and out to where it has faded to half. `ground_glass` is the part that is certain."""
        lung = self.lung
        if not self.ground_glass.any():
            return self.ground_glass
        edge_hu = (np.median(lung.smooth_hu[self.ground_glass]) + lung.clear_hu) / 2
        hazy = opened(lung.mask & (lung.smooth_hu > edge_hu), 1) & ~self.taken
        return flooded(self.ground_glass, hazy, FADE_STEPS)


def patches_in(lung: Lung, lesions: Iterable[Lesion], clear_hu: float, thresholds: Thresholds) -> Patches:
    """What belongs to a lesion, its blurred edge included, is left out."""
    taken = np.zeros_like(lung.mask)
    for lesion in lesions:
        taken |= mask_on(lesion.mask, lesion.grid, lung.grid)
    free = lung.mask & ~grown(taken, 3)
    consolidation = _consolidation(lung, free, thresholds.consolidation_hu)
    free &= ~grown(consolidation, 2)
    hazy_hu = max(thresholds.ground_glass_hu, (clear_hu + 1000) * DENSER_THAN_CLEAR - 1000)
    ground_glass = _ground_glass(lung, free, hazy_hu)
    widespread = lung.volume_ml(ground_glass | consolidation) >= WIDESPREAD_ML
    taken = lung.mask & ~free
    return Patches(lung, ground_glass, consolidation, taken, () if widespread else tuple(spots_in(lung, taken)))


def _consolidation(lung: Lung, free: Mask, airless_hu: float) -> Mask:
    airless = free & (lung.smooth_hu > airless_hu)
    thicker_than_vessels = opened(airless & lung.interior & ~lung.hilum, 2) | opened(airless, 8)
    return grown(_sizeable(thicker_than_vessels, lung), 2) & free & (lung.hu > SOLID_HU)


def _ground_glass(lung: Lung, free: Mask, hazy_hu: float) -> Mask:
    hazy = lung.smooth_hu > hazy_hu
    # Between vessels there is clear lung, and in ground glass there is next to none.
    veiled = ndimage.uniform_filter(hazy.astype(np.float32), 5) > 0.8
    dense = opened(lung.smooth_hu > VESSEL_HU, 1)
    beside_dense = grown(dense & (lung.hilum | ~lung.interior), 3) | dense
    cores = _sizeable(opened(veiled & free & lung.interior & ~beside_dense, 2), lung)
    return grown(cores, 2) & free & hazy & ~dense


def _sizeable(mask: Mask, lung: Lung) -> Mask:
    labels, _ = ndimage.label(mask)
    sizes_ml = np.bincount(labels[mask], minlength=1) * lung.grid.voxel_ml
    return np.asarray((sizes_ml >= LEAST_PATCH_ML)[labels])
