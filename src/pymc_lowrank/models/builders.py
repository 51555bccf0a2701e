"""The five models. Each returns a plain `pm.Model`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pymc as pm

from pymc_lowrank.models import factors, ordering, priors
from pymc_lowrank.models.cells import Cells
from pymc_lowrank.models.formulas import AXES, ROW, Axis

_ARGUMENTS = """
    Parameters
    ----------
    data : Observations, or anything that `Observations.from_matrix` takes
    max_rank : int
        The number of components. It is capped at the smaller side of the matrix.
    offsets : bool, optional
        Add `Cells.offsets`. That is done unless ``defaults="paper"``.
    **options
        Passed to `Cells`: likelihood, columns, priors, noise, row_features and the rest.
        ``defaults="paper"`` is the paper's model.

    Returns
    -------
    pymc.Model
    """


def _with_arguments[Builder: Callable[..., pm.Model]](builder: Builder) -> Builder:
    builder.__doc__ = f"{builder.__doc__}\n{_ARGUMENTS}"
    return builder


def _build(
    name: str,
    add_factors: Callable[[Cells], None],
    data: Any,
    max_rank: int,
    offsets: bool | None,
    options: dict[str, Any],
) -> pm.Model:
    with pm.Model(model=None) as model:
        cells = Cells(data, max_rank, **options)
        cells.choices.given["model"] = name
        add_factors(cells)
        has_offsets = cells.choices.defaults.offsets if offsets is None else offsets
        z = cells.product() + cells.offsets() if has_offsets else cells.product()
        cells.observe(z + cells.residuals() if cells.time else z)
    return model


def _add_spectral(spectrum: Callable[..., Any], cells: Cells, has_classes: bool = False) -> None:
    def side(axis: Axis) -> Callable[..., Any]:
        if cells.is_replaced(axis.factors):
            return partial(factors.chosen, scale=1.0)
        if has_classes and axis == ROW:
            return factors.classes
        is_ordered = ordering.is_ordered(cells, axis.dim)
        return partial(factors.independent, sd=1.0) if is_ordered else factors.ball

    # Outside a ball, factors are of size one, and not of length one.
    sides, scale = [side(axis) for axis in AXES], cells.spectrum_scale
    for make, size in zip(sides, cells.observations.shape, strict=True):
        scale /= 1 if make is factors.ball else size**0.5
    cells.prior("d", partial(spectrum, cells), scale, ("component",))
    for make, axis in zip(sides, AXES, strict=True):
        make(cells, axis)


def _adaptive(cells: Cells, name: str, dims: priors.Dims, scale: float) -> Any:
    a, b = cells.hyperprior("a"), cells.hyperprior("b", scale / 10)
    return pm.Exponential(name, pm.Gamma("gamma", a, b, dims=dims), dims=dims)


@_with_arguments
def adaptive_spectral(
    data: Any, max_rank: int = 32, *, offsets: bool | None = None, **options: Any
) -> pm.Model:
    """Build adaptive spectral regularization (GASR): each component has its own shrinkage."""
    return _build("adaptive", partial(_add_spectral, _adaptive), data, max_rank, offsets, options)


@_with_arguments
def mixture(
    data: Any, max_rank: int = 32, *, offsets: bool | None = None, **options: Any
) -> pm.Model:
    """Build the adaptive model with a mixture of Gaussians on the rows, for nonlinear relations."""
    add_factors = partial(_add_spectral, _adaptive, has_classes=True)
    return _build("mixture", add_factors, data, max_rank, offsets, options)


@_with_arguments
def relaxed_spectral(
    data: Any, max_rank: int = 32, *, offsets: bool | None = None, **options: Any
) -> pm.Model:
    """Build relaxed spectral regularization: one shrinkage for all, as in the nuclear norm."""

    def spectrum(cells: Cells, name: str, dims: priors.Dims, scale: float) -> Any:
        return pm.Exponential(name, cells.hyperprior("rate", 1 / scale), dims=dims)

    return _build("relaxed", partial(_add_spectral, spectrum), data, max_rank, offsets, options)


@_with_arguments
def bpmf(data: Any, max_rank: int = 32, *, offsets: bool | None = None, **options: Any) -> pm.Model:
    """Build Bayesian probabilistic matrix factorization, with Normal-Wishart priors."""

    def add_factors(cells: Cells) -> None:
        for axis in AXES:
            if cells.is_replaced(axis.factors):
                factors.chosen(cells, axis, cells.factor_scale)
            else:
                factors.normal_wishart(cells, axis)

    return _build("bpmf", add_factors, data, max_rank, offsets, options)


@_with_arguments
def pmf(data: Any, max_rank: int = 32, *, offsets: bool | None = None, **options: Any) -> pm.Model:
    """Build probabilistic matrix factorization: independent normal factors with one scale."""

    def add_factors(cells: Cells) -> None:
        sd = cells.hyperprior("factor_sd", cells.factor_scale)
        for axis in AXES:
            make = factors.chosen if cells.is_replaced(axis.factors) else factors.independent
            make(cells, axis, sd)

    return _build("pmf", add_factors, data, max_rank, offsets, options)


BUILDERS: dict[str, Callable[..., pm.Model]] = {
    "adaptive": adaptive_spectral,
    "relaxed": relaxed_spectral,
    "bpmf": bpmf,
    "pmf": pmf,
    "mixture": mixture,
}
