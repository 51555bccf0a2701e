"""Predictions by label."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_choice, check_count, check_share
from pymc_lowrank.data.labels import UnknownLabelError, as_index, find
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.likelihoods import names_with
from pymc_lowrank.models.formulas import COL, ROW, Axis
from pymc_lowrank.results import new_data, whole_rows
from pymc_lowrank.results.extra import Extra, extra_table
from pymc_lowrank.results.fold_in import RowPrior, with_unseen
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

SUMMARY = ["mean", "sd", "lower", "upper"]


def central(prob: float) -> list[float]:
    """Return the quantiles that bound a central interval."""
    check_share("prob", prob)
    return [(1 - prob) / 2, (1 + prob) / 2]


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
        return {name: value for name, value in vars(self).items() if name != "_priors"}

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
            Series, the result has its index.
        """
        quantiles = central(prob)
        table = self._table(lambda at, _: at.summary(quantiles, noise), rows, cols, unknown, extra)
        return table.set_axis(SUMMARY, axis="columns")

    def probabilities(
        self,
        rows: Any,
        cols: Any,
        *,
        unknown: Literal["raise", "prior"] = "raise",
        extra: Extra = None,
    ) -> pd.DataFrame:
        """Predict the probability of each level, for a binary or ordinal fit.

        The arguments are those of `predict`. The result has one column per level.
        """
        if not hasattr(self.posterior.family, "probabilities"):
            raise ValueError(f"Class probabilities need likelihood={names_with('probabilities')}.")
        table = self._table(lambda at, _: at.probabilities(), rows, cols, unknown, extra)
        levels = self.posterior.family.decode(np.arange(table.shape[1]), self.posterior.constant)
        return table.set_axis(levels.tolist(), axis="columns")

    def impute(self, *, extra: Extra = None) -> Any:
        """Return the table, in its own type and labels, with posterior means in the missing cells.

        Observed cells are untouched. For `extra`, a function or a number, see `predict`.
        """
        return whole_rows.impute(self.posterior, extra)

    def imputations(
        self, n: int = 20, *, random_seed: Any = None, extra: Extra = None
    ) -> list[Any]:
        """Return `n` completed tables, for multiple imputation.

        Each is a joint draw of all the missing cells, noise included, and is otherwise like the
        result of `impute`.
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
        lines = len(picked) * min(n, self.posterior.shape[1])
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

    def _table(
        self,
        function: Callable[[Any, np.ndarray], np.ndarray],
        rows: Any,
        cols: Any,
        unknown: str,
        extra: Extra,
    ) -> pd.DataFrame:
        check_choice("unknown", unknown, ("raise", "prior"))
        try:
            i, j = self.observations.locate(rows, cols, strict=unknown == "raise")
        except UnknownLabelError as error:
            advice = 'To predict from the prior instead, pass unknown="prior".'
            raise UnknownLabelError(f"{error} {advice}") from None
        if (i < 0).any() or (j < 0).any():
            if callable(extra):
                data = self.observations
                sides = (rows, data.row_labels), (cols, data.col_labels)
                labels = (as_index(*side) for side in sides)
                extra = extra(*(index[np.arange(len(i)) % len(index)] for index in labels))
            values = self._map_with_unknown(function, i, j, extra)
        else:
            values = self.posterior.map(function, i, j, ALL, extra)
        series = (s.index for s in (rows, cols) if isinstance(s, pd.Series) and len(s) == len(i))
        return pd.DataFrame(values, index=next(series, None), copy=False)

    def _map_with_unknown(
        self, function: Callable[..., np.ndarray], i: np.ndarray, j: np.ndarray, extra: Extra
    ) -> np.ndarray:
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
