"""The four models. Each returns a plain `pm.Model`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pymc as pm

from pymc_lowrank.models import factors, priors
from pymc_lowrank.models.cells import Cells
from pymc_lowrank.models.formulas import AXES

_ARGUMENTS = """
    Parameters
    ----------
    data : Observations, or anything that `Observations.from_matrix` takes
    max_rank : int
        The number of components. It is capped at the smaller side of the matrix.
    offsets : bool
        Give each row and each column an offset.
    **options
        Passed to `Cells`: standardize, priors, noise, likelihood, lower, upper, row_features,
        col_features and mask_features. ``offsets=False, standardize=False`` is the paper's model.

    Returns
    -------
    pymc.Model
    """


def _with_arguments[Builder: Callable[..., pm.Model]](builder: Builder) -> Builder:
    builder.__doc__ = f"{builder.__doc__}\n{_ARGUMENTS}"
    return builder


def _observe(cells: Cells, offsets: bool) -> None:
    cells.observe(cells.product() + cells.offsets() if offsets else cells.product())


def _spectral(
    data: Any, max_rank: int, spectrum: Callable[..., Any], offsets: bool, options: dict[str, Any]
) -> pm.Model:
    with pm.Model(model=None) as model:
        cells = Cells(data, max_rank, **options)
        cells.prior("d", partial(spectrum, cells), cells.spectrum_scale, ("component",))
        for axis in AXES:
            factors.ball(cells, axis)
        _observe(cells, offsets)
    return model


@_with_arguments
def adaptive_spectral(
    data: Any, max_rank: int = 32, *, offsets: bool = True, **options: Any
) -> pm.Model:
    """Build adaptive spectral regularization (GASR): each component has its own shrinkage."""

    def spectrum(cells: Cells, name: str, dims: priors.Dims, scale: float) -> Any:
        a = cells.prior("a", priors.log_normal)
        b = cells.prior("b", priors.log_normal, scale / 10)
        return pm.Exponential(name, pm.Gamma("gamma", a, b, dims=dims), dims=dims)

    return _spectral(data, max_rank, spectrum, offsets, options)


@_with_arguments
def relaxed_spectral(
    data: Any, max_rank: int = 32, *, offsets: bool = True, **options: Any
) -> pm.Model:
    """Build relaxed spectral regularization: one shrinkage for all, as in the nuclear norm."""

    def spectrum(cells: Cells, name: str, dims: priors.Dims, scale: float) -> Any:
        return pm.Exponential(name, cells.prior("rate", priors.log_normal, 1 / scale), dims=dims)

    return _spectral(data, max_rank, spectrum, offsets, options)


@_with_arguments
def bpmf(data: Any, max_rank: int = 32, *, offsets: bool = True, **options: Any) -> pm.Model:
    """Build Bayesian probabilistic matrix factorization, with Normal-Wishart priors."""
    with pm.Model(model=None) as model:
        cells = Cells(data, max_rank, **options)
        for axis in AXES:
            factors.normal_wishart(cells, axis)
        _observe(cells, offsets)
    return model


@_with_arguments
def pmf(data: Any, max_rank: int = 32, *, offsets: bool = True, **options: Any) -> pm.Model:
    """Build probabilistic matrix factorization: independent normal factors with one scale."""
    with pm.Model(model=None) as model:
        cells = Cells(data, max_rank, **options)
        sd = cells.prior("factor_sd", priors.half_normal, cells.factor_scale)
        for axis in AXES:
            factors.independent(cells, axis, sd)
        _observe(cells, offsets)
    return model


BUILDERS: dict[str, Callable[..., pm.Model]] = {
    "adaptive": adaptive_spectral,
    "relaxed": relaxed_spectral,
    "bpmf": bpmf,
    "pmf": pmf,
}
