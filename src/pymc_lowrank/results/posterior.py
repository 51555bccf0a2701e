"""The predictive distribution of any cells, read from a trace."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_lowrank import _memory, likelihoods
from pymc_lowrank._threads import run_chunks
from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.data.labels import show
from pymc_lowrank.data.limits import SIDES, limit_at
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.treatment import Treatment
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.likelihoods.censored import within
from pymc_lowrank.likelihoods.choice import family_of
from pymc_lowrank.models.formulas import INTERCEPT
from pymc_lowrank.results.extra import Extra, extra_table
from pymc_lowrank.results.latent_cells import LatentCells
from pymc_lowrank.results.trace import ALL, Trace

# Cells x draws handled at a time, few enough for the arrays to stay in the processor's cache.
_PIECE = 1 << 16
# The least memory given to the products from one pass over the draws.
_PASS_BYTES = 1 << 26
# Any row may be predicted with this many times the usual noise.
_ROUGHNESS = 3.0
# A column with less noise than this, in its own sds, is a function of others.
_EXACT = 0.03

type Piece = tuple[np.ndarray, Callable[[], Family]]


class Posterior(Trace):
    """A trace, read as a distribution over the cells of the table. It works in positions.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of `pm.sample` or `complete`.
    observations : Observations, optional
        The training data, if at hand. Otherwise it is rebuilt from the trace when needed.
    cores : int, optional
        The most threads to compute on.
    """

    def __init__(
        self, idata: xr.DataTree, observations: Observations | None = None, cores: int | None = None
    ) -> None:
        super().__init__(idata, cores)
        self._limits: dict[str, xr.Variable] = {}
        plain = self.description.treatment
        self.treatment = (
            Treatment.from_plain(plain) if plain else Treatment.plain(self.description.family)
        )
        if observations is not None:
            (m, n), quantities = observations.shape, self.treatment.quantities
            width = len(quantities) if self.treatment.kind == VARIABLES else self.shape[1]
            if (m, n) != (self.shape[0], width):
                raise ValueError(
                    f"The trace is of a {self.shape[0], width} matrix, and the data of {m, n}."
                )
            self.observations = observations
        self._least_precision = 0.0
        if self.treatment.kind == VARIABLES and "row_noise" in self and "col_noise" in self:
            self._least_precision = min(float(np.median(self._column_noise())), _ROUGHNESS**-2)

    def _column_noise(self) -> np.ndarray:
        """Give each column's noise variance, as samples x columns."""
        return self.values("sigma")[:, None] ** 2 / self.values("col_noise")

    def values(self, name: str, draws: slice = ALL, positions: Any = ALL) -> np.ndarray:
        """Read a variable as `Trace.values` does, with a limit on how noisy a row can be.

        A row that breaks an exact relation, such as a total, needs a vast multiple of those
        columns' tiny noise. It gets at most the multiple that makes a typical column all noise.
        """
        values = super().values(name, draws, positions)
        is_limited = name == "row_noise" and self._least_precision
        return np.maximum(values, self._least_precision) if is_limited else values

    def contradictory_rows(self) -> np.ndarray:
        """Find the rows whose noise is well beyond that limit, if a relation is exact."""
        # Series in time can be smooth, and so have no noise, without being functions of others.
        is_limited = self._least_precision and not self.residuals
        if not is_limited or np.quantile(self._column_noise(), 0.25, axis=0).min() >= _EXACT**2:
            return np.empty(0, np.intp)
        some = super().values("row_noise", slice(None, None, -(-self.samples // 20)))
        return np.flatnonzero(np.quantile(some, 0.25, axis=0) < self._least_precision / 2)

    @cached_property
    def observations(self) -> Observations:
        """The training table, in its own units."""
        values = self.family.decode(np.asarray(self.idata["observed_data"]["x"]), self.constant)
        rows, cols = (np.asarray(self.constant(f"{dim}_index"), np.int32) for dim in ("row", "col"))
        heads = self.distribution(slice(1))(None, None, cols).heads
        indexes = self.idata["posterior"].to_dataset()
        labels = (indexes.get_index("row"), indexes.get_index("col"))
        return self.treatment.table(Observations(rows[heads], cols[heads], values, *labels))

    @cached_property
    def fitted(self) -> Observations:
        """Those of the `observations` that the model was shown."""
        return self.treatment.fitted(self.observations)

    @cached_property
    def matrix(self) -> Observations:
        """The `fitted` cells in the latent columns, which are those of the factors."""
        return self.treatment.matrix(self.fitted)

    @property
    def family(self) -> type[Family]:
        """The likelihood, without any censoring."""
        return likelihoods.find(self.description.family)

    @property
    def needs_extra(self) -> bool:
        """Whether z has hand-written terms whose values the trace does not hold."""
        return self.description.has_extra_terms and INTERCEPT not in self

    def replace(
        self,
        variables: Mapping[str, xr.Variable],
        observations: Observations,
        treatment: Treatment | None = None,
    ) -> Self:
        """Return a copy with some variables swapped, as when one side is of new rows."""
        other = self.with_variables(variables)
        for name in "fitted", "matrix":
            vars(other).pop(name, None)
        other.observations, other._limits = observations, {}
        other.treatment = dataclasses.replace(treatment or self.treatment, drops_copies=False)
        if treatment and treatment.kind == VARIABLES:
            other.description = dataclasses.replace(
                self.description, family=family_of(treatment).name
            )
        return other

    def given(self, draws: slice = ALL) -> dict[str, np.ndarray]:
        """Read the family's variables. Constants are repeated for each draw, without a copy."""
        values = {name: self.values(name, draws) for name in self.family.given_names()}
        return {
            n: np.asarray(v, np.float64) if v.dtype.kind == "f" else v for n, v in values.items()
        }

    def distribution(self, draws: slice = ALL) -> Callable[[Any, Any, Any], Family]:
        """Return the likelihood, as a function of z, the noise levels and the latent columns."""
        family, given = self.family, self.given(draws)
        loc, scale = self.constant("loc")[:, None], self.constant("scale")[:, None]
        return lambda z, sd, cols: family(z, sd, loc[cols], scale[cols], given, cols)

    def check_takes_limits(self, lower: Any, upper: Any) -> None:
        """Refuse censoring limits for new cells if the model has no censoring."""
        if not self.description.is_censored and not (lower is None and upper is None):
            raise ValueError("`lower` and `upper` are for a model that was fitted with censoring.")

    def limits(self, cells: Any) -> list[np.ndarray]:
        """Return the lower and upper limits of some training cells, infinite if there are none."""
        cols = self.fitted.cols[cells]
        return [
            limit.values[cells] if limit.dims == ("cell",) else limit_at(limit, cols)
            for limit in map(self.limit, SIDES)
        ]

    def limit(self, side: str) -> xr.Variable:
        """Return the "lower" or "upper" limit, with no dims if it is the same everywhere."""
        if side not in self:
            return xr.Variable((), SIDES[side] * np.inf)
        if side not in self._limits:
            limit = self.variable(side)
            is_one = limit.size and limit.values.min() == limit.values.max()
            self._limits[side] = xr.Variable((), limit.values.min()) if is_one else limit
        return self._limits[side]

    def at(
        self, rows: ArrayLike, cols: ArrayLike, draws: slice = ALL, extra: Extra = None
    ) -> Family:
        """Return the distribution of some cells' true values. For many, use `map` or `chunks`.

        Parameters
        ----------
        rows, cols : array of int
            The cells' positions.
        draws : slice
            Which samples to use.
        extra : number, array, DataArray or function, optional
            The value of any hand-written terms; see `Fit.predict`.
        """
        ((_, build),) = next(self._passes(rows, cols, draws, extra, None, whole=True))
        return build()

    def at_observed(self, cells: Any = ALL, draws: slice = ALL, extra: Extra = None) -> Family:
        """Return the distribution of some training cells as recorded, censoring included."""
        predictive = self.at(self.fitted.rows[cells], self.fitted.cols[cells], draws, extra)
        return self.censor(predictive, *self.limits(cells))

    def censor(self, predictive: Family, lower: np.ndarray, upper: np.ndarray) -> Family:
        """Apply each cell's limits, if the model has censoring."""
        return within(predictive, lower, upper) if self.description.is_censored else predictive

    def chunks(
        self, rows: ArrayLike, cols: ArrayLike, draws: slice = ALL, extra: Extra = None
    ) -> Iterator[tuple[np.ndarray, Family]]:
        """Go through many cells in bounded memory, yielding their numbers and distribution."""
        for pieces in self._passes(rows, cols, draws, extra, None):
            for cells, build in pieces:
                yield cells, build()

    def map(
        self,
        function: Callable[[Family, np.ndarray], np.ndarray],
        rows: ArrayLike,
        cols: ArrayLike,
        draws: slice = ALL,
        extra: Extra = None,
        threads: int | None = None,
    ) -> np.ndarray:
        """Gather ``function(predictive, cell_numbers)`` over all `chunks`, on several threads.

        The function returns an array with one entry, or one row, per cell.
        """
        out, threads = None, threads or self.cores
        for pieces in self._passes(rows, cols, draws, extra, threads):
            if out is None:
                cells, build = pieces.pop(0)
                first = function(build(), cells)
                out = np.empty((np.size(rows), *first.shape[1:]), first.dtype)
                out[cells] = first

            def work(i: int, pieces: list[Piece] = pieces, out: np.ndarray = out) -> None:
                cells, build = pieces[i]
                out[cells] = function(build(), cells)

            run_chunks(work, len(pieces), threads)
            pieces.clear()  # frees this pass's products before the next pass makes its own
        assert out is not None
        return out

    def _passes(
        self,
        rows: ArrayLike,
        cols: ArrayLike,
        draws: slice,
        extra: Extra,
        threads: int | None,
        whole: bool = False,
    ) -> Iterator[list[Piece]]:
        """Split the cells into passes over the draws, and each pass into cache-sized pieces."""
        i, j = np.asarray(rows), np.asarray(cols)
        if i.ndim != 1 or i.shape != j.shape:
            raise ValueError("rows and cols must be one-dimensional and of one length.")
        treatment = self.treatment
        if not (is_modelled := treatment.is_modelled(j)).all():
            col = j[is_modelled.argmin()]
            raise ValueError(
                f"The column {show(self.observations.col_labels[col])} was left out of the model "
                f"({treatment.quantities[col].note}). To model it, name its family in `likelihood`."
            )
        add_extra = self.extra_terms(extra, i, j)
        family, samples = self.distribution(draws), len(range(self.samples)[draws])
        if whole:
            what = f"{len(i):,} cells under {samples:,} draws"
            _memory.require(20 * len(i) * samples, what, "Use `map` or `chunks`.")
            order, span, piece = np.arange(len(i)), len(i) + 1, len(i) + 1
        else:
            # Large draws, which may be on disk, get larger passes so that they are read less often.
            wanted = min(self.sample_bytes * samples // 4, _memory.available() // 8)
            span = max(wanted, _PASS_BYTES) // (samples * self.factor_dtype.itemsize + 32)
            span = max(int(span / treatment.widths[treatment.owners(j)].mean()), 1) if len(j) else 1
            order, piece = np.argsort(i, kind="stable"), max(_PIECE // samples, 1)

        def one_pass(cells: np.ndarray) -> list[Piece]:
            if treatment.kind == VARIABLES and not whole:  # A column's cells share their margin.
                cells = cells[np.argsort(j[cells], kind="stable")]
            owners, cols = treatment.expand(j[cells])
            numbers, starts = (
                cells[owners],
                np.append(0, treatment.widths[treatment.owners(j[cells])].cumsum()),
            )
            latent = LatentCells(self, i[numbers], cols, draws, threads or self.cores)

            def cut(part: slice) -> Piece:
                def build() -> Family:
                    own = slice(starts[part.start], starts[min(part.stop, len(cells))])
                    z = latent.z(own)
                    if add_extra:
                        z += add_extra(numbers[own])[:, draws]
                    return family(z, latent.sd(own), cols[own])

                return cells[part], build

            return [cut(slice(k, k + piece)) for k in range(0, len(cells) or 1, piece)]

        for start in range(0, len(i) or 1, span):
            yield one_pass(order[start : start + span])

    def extra_terms(
        self, extra: Extra, rows: np.ndarray, cols: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray] | None:
        """Turn `extra` into a function from cell numbers to cells x samples, if there is any."""
        if extra is None and INTERCEPT in self:
            extra = self.values(INTERCEPT)[None]
        if extra is None:
            if self.needs_extra:
                raise ValueError(
                    "This model has hand-written terms that the trace cannot predict. Pass their "
                    "value for these cells as `extra`, or `extra=0` to leave them out."
                )
            return None
        if not callable(extra):
            return extra_table(extra, len(rows), self.samples).__getitem__
        row_labels, col_labels = self.observations.row_labels, self.observations.col_labels
        return lambda cells: extra_table(
            extra(row_labels[rows[cells]], col_labels[cols[cells]]), len(cells), self.samples
        )
