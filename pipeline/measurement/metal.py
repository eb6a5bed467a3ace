"""Pieces of metal inside the body, apart from what lies on the skin and from contrast in the veins.

The constants are ours.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pipeline.measurement.shapes import grown, opened
from pipeline.segmentation.anatomy import Anatomy, Part
from pipeline.segmentation.resampling import bounding_box, volume_on
from pipeline.segmentation.tissue import AERATED_HU
from pipeline.terms import Region
from pipeline.volume import Grid, Mask, Volume

LEAST_VOLUME_ML = 0.02
"""About that of a surgical clip. It is of the pieces that lie within 4 mm of each other."""
ABOVE_APEX_MM = 20
"""Higher up lie the teeth."""
GREATEST_BARE_SHARE = 0.08
"""Of what surrounds an implant, this much may be air outside the body. Electrodes and clothing have more."""
LARGEST_POOL_ML = 5
"""Of the contrast that stays behind in the veins of the neck and shoulder. A pacemaker is larger."""
BOLUS_HU = 600
UNDILUTED_HU = 1300
BRIDGED_STEPS = 4
"""Valves and streaks break the column into pieces."""
AS_CONTRAST = "contrast in the veins is as dense as metal"
IN_THE_LUNGS = "something in the lungs is as dense as metal, and may be calcium"


@dataclass(frozen=True, eq=False)
class Metal:
    grid: Grid
    """The anatomy's."""
    implants: tuple[Mask, ...]
    """Largest first."""
    doubt: str | None
    """Why something as dense was not counted."""


def metal_in(volume: Volume, anatomy: Anatomy, metal_hu: float, *, has_contrast: bool) -> Metal:
    dense_ml = _dense_ml(volume, anatomy.grid, metal_hu)
    lungs = anatomy.regions[Region.LUNG]
    dense_ml[bounding_box(lungs)[0].stop + round(ABOVE_APEX_MM / anatomy.grid.spacing_mm[0]) :] = 0
    # A calcified granuloma can be as dense on a sharp kernel.
    doubt = IN_THE_LUNGS if dense_ml[lungs].sum() >= LEAST_VOLUME_ML else None
    dense_ml[lungs | ~anatomy.parts[Part.BODY]] = 0
    if not dense_ml.any():
        return Metal(anatomy.grid, (), doubt)
    hu = volume_on(volume, anatomy.grid).hu
    inside = list(_under_the_skin(dense_ml, (hu < AERATED_HU) & ~anatomy.parts[Part.BODY]))
    implants = sorted(inside, key=lambda each: -dense_ml[each].sum())
    if has_contrast and inside:
        bolus, heart_top = _bolus(hu, anatomy), bounding_box(anatomy.regions[Region.HEART])[0].stop
        implants = [
            each
            for each in implants
            if not (each & bolus).any() and (each[:heart_top].any() or dense_ml[each].sum() > LARGEST_POOL_ML)
        ]
    return Metal(anatomy.grid, tuple(implants), AS_CONTRAST if len(implants) < len(inside) else doubt)


def _dense_ml(volume: Volume, grid: Grid, metal_hu: float) -> NDArray[np.float32]:
    """How much metal each voxel of `grid` holds. Resampling first would average a wire away."""
    to_grid = np.linalg.solve(grid.affine_lps, volume.grid.affine_lps)
    dense_ml = np.zeros(grid.shape, np.float32)
    for z, plane in enumerate(volume.hu):
        if plane.max() >= metal_hu:
            voxels = np.insert(np.argwhere(plane >= metal_hu), 0, z, axis=1)
            indices = np.rint(voxels @ to_grid[:3, :3].T + to_grid[:3, 3]).astype(int)
            within = ((indices >= 0) & (indices < grid.shape)).all(axis=1)
            np.add.at(dense_ml, tuple(indices[within].T), volume.grid.voxel_ml)
    return dense_ml


def _under_the_skin(dense_ml: NDArray[np.float32], outside: Mask) -> Iterator[Mask]:
    labels, _ = ndimage.label(grown(dense_ml > 0, 2))
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        piece = labels[box] == label
        if dense_ml[box][piece].sum() >= LEAST_VOLUME_ML and outside[box][piece].mean() <= GREATEST_BARE_SHARE:
            yield (labels == label) & (dense_ml > 0)


def _bolus(hu: NDArray[np.int16], anatomy: Anatomy) -> Mask:
    """The dense column that runs from an arm to the heart, if there is one. A lead is thinner, and bone is fainter."""
    central = anatomy.regions[Region.MEDIASTINUM] | anatomy.regions[Region.HEART]
    column = opened((hu > BOLUS_HU) & central, 2)
    if not column.any():
        return column
    labels, _ = ndimage.label(grown(column | (hu > UNDILUTED_HU), BRIDGED_STEPS))
    return np.isin(labels, np.unique(labels[column]))
