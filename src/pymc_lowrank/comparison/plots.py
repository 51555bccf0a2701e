"""A plot of a comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from pymc_lowrank.comparison.table import MEANS
from pymc_lowrank.comparison.trial import MIXED_SCORES
from pymc_lowrank.diagnostics.canvas import panels

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_TITLES = {
    "rmse": "RMSE (lower is better)",
    "nmae": "NMAE (lower is better)",
    "log_density": "log density (higher is better)",
    "scaled_rmse": "RMSE in column sds (lower is better)",
    "error_rate": "class errors (lower is better)",
}


def plot(
    table: pd.DataFrame, scores: str | Sequence[str] | None = None, *, ax: Any = None
) -> "PlotCollection":
    """Plot the result of `compare`, with bars of two standard errors of the paired difference.

    A method whose bar misses the dashed line differs from the reference by more than that.

    Parameters
    ----------
    table : DataFrame
    scores : str or sequence of str, optional
        The columns to plot. By default rmse or scaled_rmse, and log_density if any method has one.
    ax : Axes or sequence of Axes, optional
        One for each score.
    """
    if scores is None:
        scores = ["scaled_rmse" if "scaled_rmse" in table else "rmse", "log_density"]
        scores = [score for score in scores if table[score].notna().any()] or "rmse"
    scores = [scores] if isinstance(scores, str) else list(scores)
    known = [score for score in (*MEANS, *MIXED_SCORES) if score in table]
    if not scores or not set(scores) <= set(known):
        raise ValueError(f"scores must be among {known}, not {scores}.")
    collection, axes = panels(ax, len(scores), (4.2, 1.0 + 0.32 * len(table)))
    places = range(len(table))
    for panel, score in zip(axes, scores, strict=True):
        errors = 2 * table[f"{score}_diff_se"].fillna(0) if score in _TITLES else None
        panel.errorbar(table[score], places, xerr=errors, fmt="o", capsize=3)
        if score in _TITLES and (base := table[score][table[f"{score}_diff"] == 0]).size:
            panel.axvline(base.iloc[0], color="0.6", linestyle="--", zorder=0)
        labels = [str(name) if panel is axes[0] else "" for name in table.index]
        panel.set_yticks(places, labels, parse_math=False)
        panel.set(xlabel=_TITLES.get(score, score), ylim=(len(table) - 0.5, -0.5))
        panel.locator_params(axis="x", nbins=5)
    return collection
