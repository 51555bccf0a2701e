"""Checking a user's family against its own PyMC distribution, before it is sampled."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.likelihoods.family import Family

_CELLS = 50


def check_density(cells: Family, x: np.ndarray) -> None:
    """Refuse a family whose numbers are not those of the model. `cells` has a single draw."""
    name = type(cells).__name__
    if cells.targets == "corrected" and cells.has_gaussian_noise():
        raise ValueError(
            f'{name} has no exact `augment`, so its `noise` must be "dispersion" or None.'
        )
    cells, x = cells.take(np.arange(min(len(x), _CELLS))), x[:_CELLS]
    cells = replace(cells, z=cells.z + np.cos(np.arange(len(x)))[:, None])  # z starts at zero
    arrays = (pt.constant(part[:, 0]) for part in (cells.z, cells.sd, cells.loc, cells.scale))
    given = {key: pt.constant(value[0]) for key, value in cells.given.items()}
    symbolic = replace(
        cells, **dict(zip(("z", "sd", "loc", "scale"), arrays, strict=True)), given=given
    )
    expected = Formula([pm.logp(symbolic.distribution(), x[:, 0])]).one({})
    found = cells.logpdf(cells.decode(x, lambda key: cells.given[key][0]))[:, 0]
    if not np.allclose(found, expected, rtol=1e-5):
        raise ValueError(f"The `law` of {name} and its `distribution` give different densities.")
