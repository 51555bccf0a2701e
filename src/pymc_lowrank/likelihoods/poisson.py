"""Poisson counts with a log link. No augmentation makes them Gaussian, so rows are proposed."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize
from pymc_lowrank.likelihoods.family import Constants, Family

# A larger count would pin its cell down more tightly than the row kernel can solve for.
MOST = 100_000_000


class Poisson(Family):
    """Counts with mean ``exp(loc + z)``, where `loc` is the mean of the counts' logarithms."""

    name = "poisson"
    is_discrete = True

    @classmethod
    def scaling(cls, data: Observations, standardize: Standardize) -> tuple[np.ndarray, np.ndarray]:
        loc, scale = super().scaling(data, standardize)
        return loc + (np.log(np.abs(data.values) + 0.5).mean() if standardize else 0), scale

    @classmethod
    def encode(cls, data: Observations, constants: Constants) -> np.ndarray:
        values = data.values
        if not (valid := (values >= 0) & (values <= MOST) & (values == values.round())).all():
            raise ValueError(
                f"{data.describe(valid.argmin())}, but the {cls.name} likelihood is for counts: "
                f"whole numbers from 0 to {MOST:,}. For larger ones, fit their logarithms."
            )
        return values.astype(np.int64)

    def distribution(self) -> Any:
        return pm.Poisson.dist(pt.exp(self.loc + self.z))

    def information(self, x: np.ndarray) -> Any:
        return x

    def expansion(self, x: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        # Averaged over the anchors, this slope is exactly the true one at every z.
        curvature = np.exp(self.loc - variance / 2 + self.z)
        np.minimum(curvature, 2 * MOST, out=curvature)  # An early sweep may overshoot by far.
        return x - curvature * (1 + variance), curvature

    def log_kernel(self, x: np.ndarray) -> np.ndarray:
        return x * self.z - self.mean()

    def mean(self) -> np.ndarray:
        return np.exp(self.loc + self.z)

    def variance(self) -> np.ndarray:
        return self.mean()

    def law(self) -> Any:
        return stats.poisson(self.mean())
