"""The probit: an ordered probit with one cut point, at zero."""

from typing import Any

import numpy as np
import pymc as pm

from pymc_lowrank.likelihoods.family import Sampler, Targets
from pymc_lowrank.likelihoods.ordinal import Ordinal


class Binary(Ordinal):
    """Two distinct values, which are 0 and 1 if the data has no others."""

    name = "binary"
    has_intercept = True

    @classmethod
    def declare(cls, cells: Any) -> None:
        levels = np.unique(cells.observations.values)
        cls._declare_levels(np.array([0.0, 1.0]) if np.isin(levels, (0, 1)).all() else levels, 2)
        pm.Data("cutpoints", np.zeros(1), dims="cut")

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        return self.augment(x, rng)
