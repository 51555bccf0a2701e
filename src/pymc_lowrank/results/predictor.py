"""Predictions by label."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_choice, check_count, check_share
from pymc_lowrank.data.labels import UnknownLabelError, as_index, find, show
from pymc_lowrank.data.observations import Observations, number_cells
from pymc_lowrank.models.formulas import COL, ROW, Axis
from pymc_lowrank.results import columns, new_data, whole_rows
from pymc_lowrank.results.extra import Extra, extra_at, extra_table
from pymc_lowrank.results.fold_in import RowPrior, with_unseen
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

SUMMARY = ["mean", "sd", "lower", "upper"]


def central(prob: float) -> list[float]:
    """Return the quantiles that bound a central interval."""
    check_share("prob", prob)
    return [(1 - prob) / 2, (1 + prob) / 2]


def _index(rows: Any, cols: Any, count: int) -> pd.Index | None:
    series = (own.index for own in (rows, cols) if isinstance(own, pd.Series) and len(own) == count)
    return next(series, None)


class Predictor:
    """Predictions for a labelled matrix. `Fit` is one, and `Fit.fold_in` returns another.

    Attributes
    ----------
    posterior : Posterior
        The draws, read by position.
    """

    def __init__(self, posterior: Posterior, origin: "Predictor | None" = None) -> None:
        self.posterior = posterior
        self._origin = origin

    @property
    def observations(self) -> Observations:
        """The data that the predictions are conditioned on."""
        return self.posterior.observations

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_priors", "_brief")
        }

    def __repr__(self) -> str:
        return f"<Predictor: {self.posterior.samples:,} draws given {self.observations!r}>"

    def predict(
        self,
        rows: Any,
        cols: Any,
        prob: float = 0.9,
        *,
        noise: bool = True,
        unknown: Literal["raise", "prior"] = "raise",
        extra: Extra = None,
    ) -> pd.DataFrame:
        """Predict cells, with intervals, in the data's units.

        Parameters
        ----------
        rows, cols : labels
            One pair for each cell. A single label is paired with all of the others.
        prob : float
            The probability within the central interval.
        noise : bool
            Describe a new observation. If False, describe the cell's expected value.
        unknown : "raise" or "prior"
            What to do with a label that the data does not have. "prior" treats it as a row or
            column with no observations.
        extra : number, array, DataArray or function, optional
            For a hand-written model, the terms that it adds to z, on the working scale: one value
            per cell, an array of cells x draws, a DataArray with dims chain, draw and one for the
            cells, or a function that makes any of these from (row labels, column labels).

        Returns
        -------
        DataFrame
            Columns mean, sd, lower and upper, in the order asked for. If `rows` or `cols` is a
            Series, the result has its index. Among other cells, one of text or of a column that
            was left out gets NaN.
        """
        quantiles, (i, j, extra) = central(prob), self._locate(rows, cols, unknown, extra)
        values, own = (
            np.full((len(i), len(SUMMARY)), np.nan),
            columns.are_numbers(self.posterior)[j] | (j < 0),
        )
        if len(j) and not own.any() and self.posterior.treatment.is_modelled(j).all():
            raise ValueError(
                f"The column {show(self.observations.col_labels[j[0]])} has classes, which have no "
                "mean. Use `probabilities` or `sample`."
            )
        own |= not own.any()  # so that a column that was left out is refused by name
        extra = extra_at(extra, own, self.posterior.samples)
        values[own] = self._map(lambda at, _: at.summary(quantiles, noise), i[own], j[own], extra)
        return pd.DataFrame(values, _index(rows, cols, len(i)), SUMMARY, copy=False)

    def probabilities(
        self,
        rows: Any,
        cols: Any,
        *,
        unknown: Literal["raise", "prior"] = "raise",
        extra: Extra = None,
    ) -> pd.DataFrame:
        """Predict the probability of each level, for cells that are binary, ordered or unordered.

        The arguments are those of `predict`. The result has a column for each level of any
        of the cells.
        """
        i, j, extra = self._locate(rows, cols, unknown, extra)
        owners = self.posterior.treatment.owners(j.clip(0))
        labels = {
            k: columns.level_labels(self.posterior, k) for k in pd.unique(owners).tolist() or [0]
        }
        # True and 1 are equal, but are not one level.
        keys = [*dict.fromkeys((type(level), level) for own in labels.values() for level in own)]
        values = np.zeros((len(i), len(keys)))
        for k, levels in labels.items() if len(i) else ():
            own, places = owners == k, [keys.index((type(level), level)) for level in levels]
            found = self._map(
                lambda at, _: at.probabilities(),
                i[own],
                j[own],
                extra_at(extra, own, self.posterior.samples),
            )
            values[np.ix_(own, places)] = found
        return pd.DataFrame(values, _index(rows, cols, len(i)), [level for _, level in keys])

    def sample(
        self,
        rows: Any,
        cols: Any,
        n: int | None = None,
        *,
        noise: bool = True,
        keep_observed: bool = True,
        random_seed: Any = None,
        extra: Extra = None,
    ) -> pd.DataFrame:
        """Draw some cells jointly, for the posterior of their sum, mean or contrast.

        Parameters
        ----------
        rows, cols, extra
            As for `predict`.
        n : int, optional
            The number of draws. By default, one for each posterior draw.
        noise : bool
            Draw values that could be observed. If False, draw the cells' expected values.
        keep_observed : bool
            With `noise`, give an observed cell its value in every draw, as `imputations` does.
        random_seed : int or Generator, optional

        Returns
        -------
        DataFrame
            A line for each draw, and a column for each cell, labelled by its row and column.
        """
        posterior, table = self.posterior, self.observations
        n = check_count("n", posterior.samples if n is None else n, most=posterior.samples)
        i, j, extra = self._locate(rows, cols, "raise", extra)
        _memory.require(16 * n * len(i), f"{n:,} draws of {len(i):,} cells", "Lower `n`.")
        if not noise and not (is_number := columns.are_numbers(posterior)[j]).all():
            raise ValueError(
                f"The column {show(table.col_labels[j[is_number.argmin()]])} has no expected value."
            )
        numbers, count = number_cells(i, j, table.shape[1])
        known = table.at(i, j) if noise and keep_observed else np.full(len(i), np.nan)
        own = (
            np.isnan(known) & ~pd.Index(numbers).duplicated()
        )  # A cell that is named twice is one cell.
        values, rng = np.empty((count, n)), np.random.default_rng(random_seed)
        values[numbers] = known[:, None]
        draws, extra = whole_rows.spaced(posterior, n), extra_at(extra, own, posterior.samples)
        for cells, at in posterior.chunks(i[own], j[own], draws, extra) if own.any() else ():
            values[numbers[own][cells]] = at.sample(rng) if noise else at.mean()
        labels = [table.row_labels.to_flat_index()[i], table.col_labels.to_flat_index()[j]]
        cells = pd.MultiIndex.from_arrays(labels, names=["row", "col"])
        drawn = pd.DataFrame(table.entries(j, values[numbers]).T, columns=cells).infer_objects()
        return drawn.rename_axis("draw")

    @property
    def columns(self) -> pd.DataFrame:
        """What was decided about each column.

        It gives the family, the bounds and the levels, or why the column was left out, and counts
        the cells that were observed and those of them that were ignored. ``attrs["kind"]`` is
        "variables" or "shared".
        """
        return columns.describe(self.posterior)

    def impute(self, *, extra: Extra = None) -> Any:
        """Return the table, in its own type and labels, with its missing cells filled in.

        Numbers get their posterior means. Text, categories and booleans get their likeliest level.
        Observed cells, and columns that were left out, are untouched. For `extra`, a function or a
        number, see `predict`.
        """
        return whole_rows.impute(self.posterior, extra)

    def imputations(
        self, n: int = 20, *, random_seed: Any = None, extra: Extra = None
    ) -> list[Any]:
        """Return `n` completed tables, for multiple imputation.

        Each is a joint draw of all the missing cells, noise included, in values that could have
        been observed and in the table's dtypes. `pool` combines an analysis of each.
        """
        return whole_rows.imputations(self.posterior, n, np.random.default_rng(random_seed), extra)

    def top_n(
        self,
        n: int = 10,
        rows: Any = None,
        *,
        quantile: float | None = None,
        noise: bool = False,
        exclude_seen: bool = True,
        extra: Extra = None,
    ) -> pd.DataFrame:
        """List the `n` best columns for each row.

        Parameters
        ----------
        n : int
            A row with fewer candidates gets them all.
        rows : labels, optional
            All rows by default.
        quantile : float, optional
            Rank by this quantile and not by the mean: a low one for safe choices, a high one to
            explore. It is much slower.
        noise : bool
            Take the quantile of a new observation, and not of the cell's expected value.
        exclude_seen : bool
            Leave out the observed cells.
        extra : function or number, optional
            See `predict`.

        Returns
        -------
        DataFrame
            Columns row, col, rank (from 1) and score.
        """
        check_count("n", n)
        if quantile is not None:
            check_share("quantile", quantile)
        labels = self.observations.row_labels
        picked = np.arange(len(labels)) if rows is None else find(labels, rows, "row")
        lines = len(picked) * min(n, self.observations.shape[1])
        _memory.require(80 * lines, f"A list of {lines:,} cells", "Lower `n`, or name some `rows`.")
        scores = whole_rows.scores(self.posterior, picked, quantile, noise, extra)
        return whole_rows.top_n(self.posterior, n, picked, scores, exclude_seen)

    @cached_property
    def _priors(self) -> dict[Axis, RowPrior]:
        return {} if self._origin is None else self._origin._priors

    def _prior(self, axis: Axis) -> RowPrior:
        if axis not in self._priors:
            self._priors[axis] = RowPrior((self._origin or self).posterior, axis)
        return self._priors[axis]

    def _locate(
        self, rows: Any, cols: Any, unknown: str, extra: Extra
    ) -> tuple[np.ndarray, np.ndarray, Extra]:
        """Find the cells' positions. If some are unknown, `extra` is computed from their labels."""
        check_choice("unknown", unknown, ("raise", "prior"))
        data = self.observations
        try:
            i, j = data.locate(rows, cols, strict=unknown == "raise")
        except UnknownLabelError as error:
            advice = 'To predict from the prior instead, pass unknown="prior".'
            raise UnknownLabelError(f"{error} {advice}") from None
        if callable(extra) and ((i < 0).any() or (j < 0).any()):
            labels = (
                as_index(*side) for side in ((rows, data.row_labels), (cols, data.col_labels))
            )
            extra = extra(*(index[np.arange(len(i)) % len(index)] for index in labels))
        return i, j, extra

    def _map(
        self, function: Callable[..., np.ndarray], i: np.ndarray, j: np.ndarray, extra: Extra
    ) -> np.ndarray:
        if (i >= 0).all() and (j >= 0).all():
            return self.posterior.map(function, i, j, ALL, extra)
        terms = None if extra is None else extra_table(extra, len(i), self.posterior.samples)
        numbers, parts = [], []
        for new in product((False, True), repeat=2):
            if not (cells := np.flatnonzero(((i < 0) == new[0]) & ((j < 0) == new[1]))).size:
                continue
            posterior = self.posterior
            for axis in (axis for axis, is_new in zip((ROW, COL), new, strict=True) if is_new):
                prior = self._prior(axis)
                posterior = with_unseen(posterior, prior, new_data.features(prior, None))
            own = None if terms is None else terms[cells]
            parts.append(posterior.map(function, i[cells].clip(0), j[cells].clip(0), ALL, own))
            numbers.append(cells)
        return np.concatenate(parts)[np.argsort(np.concatenate(numbers))]
