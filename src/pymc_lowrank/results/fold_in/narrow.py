"""New rows of a narrow table of hidden values, by the chains of `kernels.new_rows`."""

import numpy as np

from pymc_lowrank.inference.gibbs.collapse import MOST_COLUMNS
from pymc_lowrank.inference.gibbs.dense import describe_unseen, pivots_of
from pymc_lowrank.kernels.collapsed import Table
from pymc_lowrank.kernels.marginal import LANES, bordered_priors
from pymc_lowrank.kernels.new_rows import Draws, draw_new_rows
from pymc_lowrank.models.formulas import ROW
from pymc_lowrank.results.fold_in.prior import RowPrior
from pymc_lowrank.results.fold_in.regression import Regressions
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

SWEEPS = 2
# A row on its own fills a vector with this many copies of itself.
COPIES = 8


def is_narrow(posterior: Posterior, prior: RowPrior) -> bool:
    """Tell a fit whose new rows can be drawn this way."""
    family = posterior.family
    has_hidden = bool(family.table_names) and family.targets == "unweighted"
    return (
        has_hidden
        and prior.axis == ROW
        and not (prior.has_features or prior.is_entry_wise)
        and posterior.shape[1] <= MOST_COLUMNS
    )


class NarrowChains:
    """The columns under all draws, in the coordinates of a `RowPrior`."""

    def __init__(self, posterior: Posterior, prior: RowPrior) -> None:
        self._posterior, samples, cols = posterior, posterior.samples, np.arange(posterior.shape[1])
        every = Regressions(prior, prior.mean(1, None), 0 * cols, cols, np.zeros((samples, 1)), ALL)
        factors, offsets, given = (
            every.factors * prior.offset_sd[..., None],
            every.latent().copy(),
            posterior.given(),
        )
        levels = posterior.family.levels_of(given)
        self._heads = None if levels is None else cols - levels[0]
        if self._heads is not None:  # What the levels have in common says nothing of the winner.
            rivals = (self._heads[:, None] == self._heads) * (
                np.bincount(self._heads)[self._heads] > 1
            )
            centring = np.eye(len(cols)) - rivals / rivals.sum(axis=0).clip(1)
            factors, offsets = centring @ factors, offsets @ centring
        standard = bordered_priors(np.eye(prior.size), np.zeros(prior.size))
        log_weights, priors = (
            prior.classes
            if prior.has_classes
            else (np.zeros((samples, 1)), np.tile(standard, (samples, 1, 1)))
        )
        shapes = prior.noise_shape()[:, 0] if prior.has_noise else np.zeros(samples)
        self._parts = factors, offsets, 1 / every.precision, priors, log_weights, shapes

    def __call__(
        self,
        rng: np.random.Generator,
        draws: slice,
        cells: tuple[np.ndarray, ...],
        count: int,
        sweeps: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` rows, given their latent cells' rows, columns and values, sorted by row."""
        (rows, cols, x), posterior = cells, self._posterior
        factors, offsets, variances, *rest = (
            np.array(part[draws], order="C") for part in self._parts
        )
        z = offsets[0, cols, None]
        family = posterior.distribution(slice(draws.start, draws.start + 1))(
            z, np.ones((1, 1)), cols
        )
        shape = posterior.shape[1], -(-count // LANES) * LANES
        (values, seen), spans = np.zeros((2, *shape)), np.zeros((2, *shape))
        hidden = family.hidden(x[family.heads])
        assert hidden
        seen[cols, rows], spans[:, cols, rows] = 1, hidden.spans
        if len(rows):
            values[cols, rows] = family.augment(x[family.heads], rng).values[:, 0]
        unseen, none = describe_unseen(hidden, self._heads, spans), np.empty(0)
        weights = (
            posterior.given(draws)[hidden.name] if hidden.name else np.empty((len(factors), 0, 0))
        )
        table = Table(values, seen, none[:, None].copy(), none[:, None].copy(), none, none)
        fixed = Draws(factors, offsets, variances, np.array(weights, order="C"), *rest)
        drawn, precisions = draw_new_rows(
            rng, fixed, table, unseen, pivots_of(hidden, self._heads, shape[0]), sweeps
        )
        return drawn[..., :count].mT, precisions[:, :count]
