"""Gwet's agreement coefficient with quadratic weights, AC2 (Handbook of Inter-Rater Reliability, 4th edition, 2014)."""

from collections.abc import Hashable, Sequence

import numpy as np

from training.scoring.bootstrap import Bootstrap, Estimate, Floats


def gwet(ratings: Sequence[Sequence[int]], categories: int, units: Sequence[Hashable] | None = None) -> Estimate:
    """`ratings` has each subject's, from 0 and as many as it got. The interval resamples `units`, or else subjects."""
    if not any(len(each) > 1 for each in ratings):
        return Estimate()
    counts = np.array([np.bincount(each, minlength=categories) for each in ratings], dtype=float)
    scale, raters = np.arange(categories), counts.sum(axis=1)
    weights = 1 - (np.subtract.outer(scale, scale) / (categories - 1)) ** 2
    agreeing = (counts * (counts @ weights - 1)).sum(axis=1) / np.maximum(raters * (raters - 1), 1)

    def coefficient(samples: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            observed = samples @ agreeing / (samples @ (raters > 1))
        shares = samples @ (counts / raters[:, None]) / samples.sum(axis=1, keepdims=True)
        by_chance = weights.sum() / (categories * (categories - 1)) * (shares * (1 - shares)).sum(axis=1)
        return np.asarray((observed - by_chance) / (1 - by_chance), dtype=np.float64)

    return Bootstrap(range(len(ratings)) if units is None else units).of(coefficient)
