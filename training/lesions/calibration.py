"""Fitting the detector's probabilities on the patients whom its networks never saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import optimize
from scipy.special import log_expit

from pipeline.detection.detector import search
from pipeline.detection.weights import Calibration, Networks
from pipeline.volume import Grid, Volume
from training.lesions.cases import Case, Label
from training.lesions.examples import Examples
from training.lesions.mining import is_false, on_other_slices

LESIONS_A_CHEST = 1
"""The prevalence that the probabilities assume, since a training set's own says nothing."""
PROTOCOLS = 4
"""Each case is read on this many slice thicknesses."""
MOST_PATCHES = 100
RIDGE = 1.0

Features = tuple[float, float, float]


@dataclass(frozen=True)
class Sample:
    """The features of true and false candidates."""

    true: list[Features]
    false: list[Features]
    chests: int
    """The readings of whole chests that gave the false ones."""


def sample(networks: Networks, cases: Sequence[Case], rng: Generator) -> Sample:
    """True candidates are lesions where they grew, and ones drawn into other cases. False ones are in whole chests."""
    true, false, chests = list(_pasted(networks, cases, rng)), [], 0
    for case in (case for case in cases for _ in range(PROTOCOLS)):
        if not case.landmarks:
            continue
        chests += case.is_chest
        lungs, grid = case.landmarks.depth_mm > 0, case.landmarks.grid
        for verdict in search(networks, on_other_slices(case.volume, rng), lungs, grid)[1]:
            if Label.LESION in case.label_at(verdict.candidate.position_lps_mm):
                true.append(verdict.features)
            elif case.is_chest and is_false(verdict.candidate, case):
                false.append(verdict.features)
    return Sample(true, false, chests)


def fit(found: Sample) -> Calibration:
    """A logistic regression with a ridge penalty, in which the true candidates weigh as much as the prevalence says."""
    true, false = (np.reshape(each, (-1, 3)) for each in (found.true, found.false))
    weight = LESIONS_A_CHEST * found.chests / max(len(true), 1)

    def cost(values: np.ndarray[tuple[int], np.dtype[np.float64]]) -> float:
        slopes, intercept = values[:3], values[3]
        fitness = weight * log_expit(true @ slopes + intercept).sum() + log_expit(-(false @ slopes + intercept)).sum()
        return float(RIDGE * slopes @ slopes / 2 + intercept**2 / 200 - fitness)

    finder, verifier, size, intercept = optimize.minimize(cost, np.zeros(4)).x.round(4)
    return Calibration(slopes=(finder, verifier, size), intercept=intercept)


def _pasted(networks: Networks, cases: Sequence[Case], rng: Generator) -> Iterator[Features]:
    examples = Examples(cases)
    makers = examples.fine_patch_with_nodules, examples.patch_with_mass
    for patch in (make(rng) for make in makers * min(sum(len(case.lesions) for case in cases), MOST_PATCHES)):
        grid = Grid.aligned(patch.grid.shape, (patch.voxel_mm,) * 3)
        volume, inside = Volume(patch.hu.numpy().astype(np.int16), grid), patch.lesion.numpy() > 0
        for verdict in search(networks, volume, np.ones(grid.shape, bool), grid)[1]:
            if inside[*np.rint(grid.index_zyx(verdict.candidate.position_lps_mm)).astype(int)]:
                yield verdict.features
