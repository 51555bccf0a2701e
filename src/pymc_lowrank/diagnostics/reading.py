"""What the components mean: their loadings, and the variance that they explain."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_lowrank._checks import check_choice, check_count, check_share
from pymc_lowrank.diagnostics.alignment import Rotation, aligned_factors
from pymc_lowrank.diagnostics.canvas import panels
from pymc_lowrank.diagnostics.ranks import RANK_DRAWS, rank
from pymc_lowrank.diagnostics.source import as_posterior, labels, latent_scale, thinned
from pymc_lowrank.diagnostics.spectrum import noise_precisions, over_draws
from pymc_lowrank.results.posterior import Posterior

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_MOST_POINTS = 5000


def _aligned(fit: Any, components: int | None, rotation: Rotation) -> list[np.ndarray]:
    """Give the scores and the loadings, as samples x positions x components."""
    draws = aligned_factors(fit, components, rotation=rotation)["posterior"].to_dataset()
    return [draws[name].values.reshape(-1, *draws[name].shape[2:]) for name in ("score", "loading")]


def loadings(
    fit: Any, components: int | None = None, *, rotation: Rotation = "auto", prob: float = 0.9
) -> pd.DataFrame:
    """Summarise each column's loading on each component.

    Parameters
    ----------
    fit, components, rotation
        As for `aligned_factors`.
    prob : float
        The probability within the central interval.

    Returns
    -------
    DataFrame
        Indexed by col and component, with the columns mean, sd, lower, upper and
        `sign_probability`: the probability that the loading has its likelier sign.
    """
    check_share("prob", prob)
    draws = _aligned(fit, components, rotation)[1].astype(np.float64)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    positive = (draws > 0).mean(axis=0)
    table = {"mean": draws.mean(axis=0), "sd": draws.std(axis=0), "lower": lower, "upper": upper}
    table["sign_probability"] = np.maximum(positive, 1 - positive)
    numbers = pd.RangeIndex(1, draws.shape[2] + 1, name="component")
    index = pd.MultiIndex.from_product([labels(as_posterior(fit), "col"), numbers])
    return pd.DataFrame({name: values.ravel() for name, values in table.items()}, index)


def _column_variances(posterior: Posterior) -> np.ndarray:
    """Give the variance of each latent column over the rows, noise included."""

    def variances(left: np.ndarray, right: np.ndarray, sample: int) -> np.ndarray:
        own = slice(sample, sample + 1)
        if "row_offset" in posterior:
            left = np.column_stack([left, posterior.values("row_offset", own)[0]])
            right = np.column_stack([right, np.ones(len(right))])
        signal = np.vecdot(right @ np.atleast_2d(np.cov(left.T, ddof=0)), right)
        rows, cols = (1 / noise_precisions(posterior, dim, own)[0] for dim in ("row", "col"))
        noise = posterior.values("sigma", own) ** 2 * rows.mean() * cols
        return signal + noise * posterior.family.has_gaussian_noise()

    total = np.mean(over_draws(posterior, variances, thinned(posterior, RANK_DRAWS)), axis=0)
    return (total + posterior.residual_variances("col")) * latent_scale(posterior) ** 2


def variance_explained(
    fit: Any, components: int | None = None, *, rotation: Rotation = "auto", by: str = "component"
) -> pd.Series | pd.DataFrame:
    """Find the share of the columns' variance, noise included, that each component explains.

    It is on the latent scale. Shares add up only if the components are uncorrelated, which
    non-negative ones need not be.

    Parameters
    ----------
    fit, components, rotation
        As for `aligned_factors`.
    by : "component" or "column"

    Returns
    -------
    Series or DataFrame
        A share for each component, or a table of columns x components.
    """
    check_choice("by", by, ("component", "column"))
    posterior, (scores, weights) = as_posterior(fit), _aligned(fit, components, rotation)
    explained = np.einsum("sk,sjk,sjk->jk", scores.var(axis=1), weights, weights) / len(weights)
    totals = _column_variances(posterior)
    numbers = pd.RangeIndex(1, explained.shape[1] + 1, name="component")
    if by == "component":
        return pd.Series(explained.sum(axis=0) / totals.sum(), numbers, name="variance_explained")
    return pd.DataFrame(explained / totals[:, None], labels(posterior, "col"), numbers)


def plot_biplot(
    fit: Any,
    components: tuple[int, int] = (1, 2),
    *,
    rotation: Rotation = "auto",
    max_labels: int = 15,
    ax: Any = None,
) -> "PlotCollection":
    """Plot the rows' mean scores as points, and the columns' mean loadings as arrows.

    The arrows share one scale, which is chosen to fill the plot.

    Parameters
    ----------
    fit, rotation
        As for `aligned_factors`.
    components : (int, int)
        The two to show, counted from 1.
    max_labels : int
        The number of columns to show: those with the longest arrows.
    ax : matplotlib Axes, optional
    """
    posterior, max_labels = as_posterior(fit), check_count("max_labels", max_labels)
    if np.shape(components) != (2,):
        raise ValueError(f"components must be a pair such as (1, 2), not {components!r}.")
    shown = [check_count("components", k, most=posterior.truncation) - 1 for k in components]
    count = max(int(rank(posterior)), max(shown) + 1)
    points, arrows = (own.mean(axis=0)[:, shown] for own in _aligned(fit, count, rotation))
    lengths = np.linalg.norm(arrows, axis=1)
    arrows = arrows * np.quantile(np.linalg.norm(points, axis=1), 0.98) / (lengths.max() or 1)
    collection, (ax,) = panels(ax, 1, (5.5, 5))
    ax.scatter(*points[:: 1 + len(points) // _MOST_POINTS].T, s=8, color="C0", alpha=0.4)
    names = labels(posterior, "col")
    for j in np.argsort(-lengths, kind="stable")[:max_labels]:
        ax.annotate("", arrows[j], (0, 0), arrowprops={"arrowstyle": "->", "color": "C1"})
        ax.text(
            *1.08 * arrows[j], str(names[j]), ha="center", va="center", fontsize=8, parse_math=False
        )
    ax.update_datalim(1.2 * np.vstack([arrows, [0, 0]]))
    ax.autoscale_view()
    ax.set(xlabel=f"component {components[0]}", ylabel=f"component {components[1]}")
    return collection
