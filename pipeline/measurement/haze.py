"""Rounded spots of ground glass, which may be too small and faint for a fixed threshold.

The lowest attenuation near each voxel is that of the lung between the vessels. A spot is where this floor rises
above the floor of the lung around it, so the depth of the breath and the pull of gravity cancel out.
The constants are ours.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.measurement.lung import SOLID_HU, VOXEL_MM, Lung
from pipeline.measurement.shapes import (
    Axes,
    Field,
    axial_axes,
    elongation,
    enclosed,
    grown,
    opened,
    peak,
    piece_at,
)
from pipeline.outline import Outline
from pipeline.segmentation.resampling import cropped
from pipeline.volume import Mask

LEAST_RISE_HU = 80
DISTINCT_RISE_HU = 150
"""Motion and the blur of vessels can raise the floor by less."""
LEAST_CORE_ML = 0.4
GREATEST_ELONGATION = 2.0
"""The blur of a fissure, of the diaphragm or of the beating heart is a sheet."""
GREATEST_SOLID_SHARE = 0.1
"""The blur round a bundle of vessels has more."""
SURROUNDINGS_MM = 18
"""The standard deviation of the blur that gives the lung around."""
VIEW_MM = 30
"""A spot ends within this distance of its peak."""


@dataclass(frozen=True)
class Spot:
    position_lps_mm: tuple[float, float, float]
    axes: Axes
    outline: Outline
    faint: bool


def spots_in(lung: Lung, taken: Mask) -> Iterator[Spot]:
    """`taken` is what other findings account for."""
    floor = ndimage.gaussian_filter(ndimage.minimum_filter(lung.hu, 3), 0.8, truncate=2)
    rise = (floor - _surroundings(floor, lung)) * lung.interior
    labels, _ = ndimage.label(opened((rise > LEAST_RISE_HU) & (lung.smooth_hu < SOLID_HU) & ~lung.hilum, 1))
    reach, seen = round(VIEW_MM / VOXEL_MM), taken.copy()
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        seed = labels[box] == label
        top = np.add(peak(rise[box] * seed), [part.start for part in box])
        if seen[tuple(top)]:
            continue
        corner = np.maximum(top - reach, 0)
        view = tuple(map(slice, corner, top + reach + 1))
        height_hu = float(np.median(rise[box][seed]))
        core = piece_at(opened(rise[view] > height_hu / 2, 1), tuple(top - corner))
        if _is_spot(core, lung.hu[view], lung) and not (core & (seen[view] | lung.hilum[view])).any():
            seen[view] |= core
            # The floor falls a voxel short of the edge, and the interior two short of the pleura.
            hazy = lung.smooth_hu[view] > np.median(lung.smooth_hu[view][core]) - height_hu / 2
            mask = grown(core, 2) & hazy & lung.mask[view]
            position = lung.grid.position_lps_mm(corner + np.argwhere(core).mean(axis=0))
            outline = Outline.of(mask, cropped(lung.grid, view))
            yield Spot(position, axial_axes(mask, VOXEL_MM), outline, faint=height_hu < DISTINCT_RISE_HU)


def _is_spot(core: Mask, hu: Field, lung: Lung) -> bool:
    if lung.volume_ml(core) < LEAST_CORE_ML or not enclosed(core):
        return False
    solid_share = float(np.mean(hu[grown(core, 1)] > SOLID_HU))
    return elongation(core) <= GREATEST_ELONGATION and solid_share <= GREATEST_SOLID_SHARE


def _surroundings(floor: Field, lung: Lung) -> Field:
    """The mean floor of the clear lung nearby, worked out on every third voxel."""
    sparse = (slice(1, None, 3),) * 3
    weight = (lung.interior[sparse] & (floor[sparse] < lung.typical_hu + 150)).astype(np.float32)
    sigma = SURROUNDINGS_MM / (3 * VOXEL_MM)
    total, count = (ndimage.gaussian_filter(each, sigma, truncate=2.5) for each in (floor[sparse] * weight, weight))
    mean = total / np.maximum(count, 1e-6)
    nearest = (np.minimum(np.arange(size) // 3, few - 1) for size, few in zip(floor.shape, mean.shape, strict=True))
    return np.asarray(mean[np.ix_(*nearest)])
