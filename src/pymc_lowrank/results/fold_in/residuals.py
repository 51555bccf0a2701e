"""What becomes of a persistent residual when one side is replaced by new rows."""

import numpy as np
import xarray as xr

from pymc_lowrank.models.formulas import Axis
from pymc_lowrank.results.posterior import Posterior


def as_noise(posterior: Posterior, new: Axis) -> Posterior:
    """Return the posterior with its residuals counted as noise, in each of the rows' partners."""
    if not posterior.residuals:
        return posterior
    other, lead = "col" if new.dim == "row" else "row", (posterior.chains, posterior.draws)
    noise = posterior.values("sigma").astype(np.float64)[:, None] ** 2
    precisions = posterior.values(name) if (name := f"{other}_noise") in posterior else 1.0
    added = posterior.residual_variances(other)
    # The new rows' own multipliers apply to the sum, and are about one.
    variable = xr.Variable(
        ("chain", "draw", other), (1 / (1 / precisions + added / noise)).reshape(*lead, -1)
    )
    return posterior.without(posterior.residuals).with_variables({name: variable})
