"""The learned link, on a scale that all draws share."""

import numpy as np

from pymc_lowrank.data.scaling import is_by_column
from pymc_lowrank.likelihoods import Family, names_with
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.posterior import Posterior

# Enough cells to measure the spread of z to about 1%.
_CELLS = 5000


def link_at(posterior: Posterior, grid: np.ndarray, col: int | None, extra: Extra) -> Family:
    """Return the link's draws at `grid`, in standard deviations of each draw's own z.

    The model fits as well if z is stretched or shifted and the link undoes that, so only this
    version of the link can be compared between draws.
    """
    if not hasattr(posterior.family, "link"):
        raise ValueError(f"Only a fit with likelihood={names_with('link')} has a link.")
    if col is None and is_by_column(posterior.constant("loc"), posterior.constant("scale")):
        raise ValueError("The columns are scaled apart: name the `col` whose units you want.")
    data = posterior.fitted
    cells = np.random.default_rng(0).choice(len(data), min(len(data), _CELLS), replace=False)
    z = posterior.at_observed(cells, extra=extra).z
    spread = z.mean(axis=0) + grid[:, None] * z.std(axis=0)
    cols = np.zeros(1, int) if col is None else posterior.treatment.expand(np.array([col]))[1]
    return posterior.distribution()(spread, np.ones((1, 1)), cols)
