"""Which blobs are nodules or masses, and how large they are. The limits on their shape are ours."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from pipeline.measurement.blobs import FAINT_HU, VESSEL_RADIUS_MM, Ball, Blob, View, blob_in, thickest_places
from pipeline.measurement.lung import Lung
from pipeline.measurement.shapes import Axes, axial_axes
from pipeline.volume import Grid, Mask, Volume

LEAST_RADIUS_MM = 2.1
THICK_RADIUS_MM = 5
"""Scars, fat and forks of vessels are thinner, outside the hilum."""
HILAR_VESSEL_RADIUS_MM = 11
FAT_HU = -50
ENHANCED_VESSEL_HU = 130
BONE_HU = 200
DISEASED_LUNG_HU = 150
"""How much denser than the rest the lung is where a blob is more likely a part of a patch."""
AIR_BRONCHOGRAM_SHARE = 0.002
BURIED_EXPOSURE = 0.4
"""A mass with less of its surface against aerated lung may end in collapsed lung, which measures the same."""
UNBROKEN_RADIUS_MM = 25
"""Open bronchi would break up so thick a piece of consolidation. Air beside it is in the lung that it compresses."""


class _Verdict(Enum):
    NO = auto()
    POSSIBLE = auto()
    SURE = auto()


@dataclass(frozen=True, eq=False)
class Lesion:
    grid: Grid
    mask: Mask
    attenuation_hu: float
    exposure: float
    """The share of its surface that faces aerated lung."""
    bulky: bool
    """Thicker than any vessel at its place."""
    sure: bool
    """If not, it may be consolidation, a scar, a knot of vessels or a bulge of the wall."""

    @cached_property
    def axes(self) -> Axes:
        return axial_axes(self.mask, self.grid.spacing_mm[0])

    @property
    def volume_ml(self) -> float:
        return np.count_nonzero(self.mask) * self.grid.voxel_ml

    @cached_property
    def position_lps_mm(self) -> tuple[float, float, float]:
        return self.grid.position_lps_mm(np.argwhere(self.mask).mean(axis=0))

    @property
    def may_be_airless_lung(self) -> bool:
        return self.bulky and (not self.sure or self.exposure < BURIED_EXPOSURE)

    def covers(self, ball: Ball) -> bool:
        away_mm = np.linalg.norm(np.subtract(self.position_lps_mm, ball.position_lps_mm))
        return bool(away_mm < 0.6 * self.axes.long_mm + ball.radius_mm)


def lesions_in(lung: Lung, volume: Volume) -> tuple[Lesion, ...]:
    found: list[Lesion] = []
    for ball in thickest_places(lung, LEAST_RADIUS_MM):
        if not any(lesion.covers(ball) for lesion in found) and (lesion := _lesion_at(ball, lung, volume)):
            found.append(lesion)
    return tuple(found)


def _lesion_at(ball: Ball, lung: Lung, volume: Volume) -> Lesion | None:
    hilar = bool(lung.hilum[tuple(np.rint(lung.grid.index_zyx(ball.position_lps_mm)).astype(int))])
    bulky = ball.radius_mm > (HILAR_VESSEL_RADIUS_MM if hilar else VESSEL_RADIUS_MM)
    # A glance on coarse voxels turns most vessels away for a tenth of the cost.
    glance = blob_in(View.of(ball, volume, lung, voxels_per_radius=3), walled=True)
    if glance is None or (not bulky and glance.elongation > (2.7 if glance.cut <= 0.6 else 2)):
        return None
    view = View.of(ball, volume, lung, voxels_per_radius=12 if bulky else 7)
    blobs = [blob for walled in (False, True) if (blob := blob_in(view, walled)) and blob.mask.any()]
    if not blobs:
        return None
    blob = min(blobs, key=lambda each: each.cut)
    verdict = _as_mass(blob, hilar) if bulky else _as_nodule(blob, hilar, lung)
    if verdict is _Verdict.NO:
        return None
    return Lesion(view.grid, blob.mask, blob.centre_hu, blob.exposure, bulky, sure=verdict is _Verdict.SURE)


def _as_mass(blob: Blob, hilar: bool) -> _Verdict:
    """What is turned away here is left to be measured as consolidation."""
    if blob.centre_hu < FAT_HU or (hilar and blob.centre_hu > ENHANCED_VESSEL_HU):
        return _Verdict.NO
    if blob.cut > 0.6 or blob.fill < 0.9 or blob.elongation > 3:
        return _Verdict.NO
    airless = blob.view.ball.radius_mm > UNBROKEN_RADIUS_MM or blob.air_share <= AIR_BRONCHOGRAM_SHARE
    return _Verdict.SURE if airless and blob.cut <= 0.5 and blob.elongation <= 2 else _Verdict.POSSIBLE


def _as_nodule(blob: Blob, hilar: bool, lung: Lung) -> _Verdict:
    verdict = _on_pleura(blob, hilar) if blob.walled else _in_lung(blob, hilar)
    if verdict is _Verdict.NO and not hilar and _thick_and_irregular(blob):
        return _Verdict.POSSIBLE
    if blob.surroundings_hu - lung.typical_hu > DISEASED_LUNG_HU or blob.fill < 0.9:
        return _Verdict.POSSIBLE if verdict is _Verdict.SURE and blob.centre_hu > 2 * FAT_HU else _Verdict.NO
    return verdict


def _in_lung(blob: Blob, hilar: bool) -> _Verdict:
    """The more is attached to a blob, the rounder and denser it must be to differ from a fork of vessels."""
    if blob.cut <= 0.5 and blob.elongation <= 1.8 and blob.centre_hu > FAINT_HU:
        return _Verdict.SURE
    if blob.cut <= 0.6 and blob.elongation <= 1.6 and blob.centre_hu > FAINT_HU / 2:
        return _Verdict.POSSIBLE if hilar else _Verdict.SURE
    rounded = blob.elongation <= (1.6 if blob.cut <= 0.7 else 1.35)
    like_soft_tissue = FAT_HU < blob.centre_hu < ENHANCED_VESSEL_HU
    return _Verdict.POSSIBLE if rounded and like_soft_tissue and blob.exposure >= 0.8 else _Verdict.NO


def _on_pleura(blob: Blob, hilar: bool) -> _Verdict:
    """Fat, bony spurs and the vessels of the hilum also bulge into the lung."""
    if not 2 * FAT_HU < blob.centre_hu < BONE_HU:
        return _Verdict.NO
    if blob.cut <= 0.4 and blob.exposure >= 0.55 and blob.elongation <= (1.5 if hilar else 1.9):
        return _Verdict.POSSIBLE if hilar else _Verdict.SURE
    rounded = blob.cut <= 0.6 and blob.elongation <= (2 if blob.cut <= 0.5 else 1.5)
    return _Verdict.POSSIBLE if rounded and blob.exposure >= 0.45 and not hilar else _Verdict.NO


def _thick_and_irregular(blob: Blob) -> bool:
    """Cancers are often far from round."""
    free = blob.cut <= 0.6 and blob.exposure >= 0.5 and blob.elongation <= (2.2 if blob.walled else 2.6)
    return blob.view.ball.radius_mm >= THICK_RADIUS_MM and free and FAT_HU < blob.centre_hu < ENHANCED_VESSEL_HU
