"""Plots of the spectrum, the rank, the path of Monte Carlo EM and the calibration."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from pymc_lowrank._checks import check_choice
from pymc_lowrank.diagnostics.canvas import as_collection, panels, whole_ticks
from pymc_lowrank.diagnostics.invariant import frozen_by_mcem
from pymc_lowrank.diagnostics.ranks import RANK_DRAWS, rank
from pymc_lowrank.diagnostics.scores import score_blocks, score_cells
from pymc_lowrank.diagnostics.source import as_posterior, latent_scale, thinned
from pymc_lowrank.diagnostics.threshold import signal_and_noise

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def _interval(values: np.ndarray, prob: float | None, kind: str | None) -> tuple[np.ndarray, str]:
    """Return the limits for each column of draws, and their name, with ArviZ's defaults."""
    import arviz as az

    prob = az.rcParams["stats.ci_prob"] if prob is None else prob
    kind = az.rcParams["stats.ci_kind"] if kind is None else kind
    check_choice("ci_kind", kind, ("eti", "hdi"))
    limits = getattr(az, kind)(xr.DataArray(values, dims=["sample", "k"]), prob, dim="sample")
    return limits.transpose(..., "k").values, f"{prob:.0%} {kind.upper()}"


def plot_spectrum(
    fit: Any,
    *,
    ci_prob: float | None = None,
    ci_kind: Literal["eti", "hdi"] | None = None,
    ax: Any = None,
) -> "PlotCollection":
    """Plot the weighted singular values, and the noise threshold that `rank` counts them against.

    Parameters
    ----------
    fit : Fit or DataTree
    ci_prob, ci_kind : optional
        The intervals' probability and kind. The defaults come from ``az.rcParams``.
    ax : matplotlib Axes, optional
    """
    posterior = as_posterior(fit)
    draws, scale = thinned(posterior, RANK_DRAWS), latent_scale(posterior)
    values, thresholds = signal_and_noise(posterior, draws)
    values, threshold = values * scale, np.median(thresholds) * scale
    (lower, upper), name = _interval(values, ci_prob, ci_kind)
    median, numbers = np.median(values, axis=0), np.arange(1, posterior.truncation + 1)
    collection, (ax,) = panels(ax, 1, (5.5, 3.6))
    inferred = not posterior.description.has_fixed_rank
    live = median > threshold if inferred else numbers > 0
    size = 5 if len(numbers) < 50 else 2.5
    for shown, colour, label in (live, "C0", f"median, {name}"), (~live, "0.6", None):
        ax.vlines(numbers[shown], lower[shown], upper[shown], colour)
        ax.plot(numbers[shown], median[shown], "o", color=colour, markersize=size, label=label)
    if inferred:
        ax.axhline(threshold, color="C1", linestyle="--", label="noise threshold")
    # Dead components can be smaller by any amount, and must not squash the rest.
    floor = max(lower.min(), min(threshold, median[0]) / 1000) or threshold / 1000
    ax.set(xlabel="component", ylabel="singular value", yscale="log")
    ax.set_ylim(min(floor, threshold) / 1.5, max(upper.max(), threshold) * 1.5)
    whole_ticks(ax.xaxis)
    ax.legend(frameon=False, fontsize="small")
    return collection


def plot_rank(
    fit: Any, *, rule: Literal["threshold", "ratio"] = "threshold", ax: Any = None
) -> "PlotCollection":
    """Plot the posterior over the rank of the matrix.

    Parameters
    ----------
    fit : Fit or DataTree
    rule : "threshold" or "ratio"
        See `rank`.
    ax : matplotlib Axes, optional
    """
    found = rank(fit, rule=rule)
    collection, (ax,) = panels(ax, 1, (5.5, 3.6))
    seen = found.probabilities[found.probabilities > 0]
    ax.bar(seen.index, seen, color="C0")
    low, high = max(seen.index[0] - 4, 0), min(seen.index[-1] + 4, found.truncation)
    if high == found.truncation:
        ax.axvline(high + 0.5, color="C1", linestyle="--", label="truncation")
        ax.legend(frameon=False, fontsize="small", loc="best")
    label = "posterior probability" if found.inferred else "as set, not inferred"
    ax.set(xlabel="rank", ylabel=label, xlim=(low - 0.7, high + 0.9), ylim=(0, 1.02))
    whole_ticks(ax.xaxis)
    return collection


def plot_mcem(fit: Any, *, ax: Any = None) -> "PlotCollection":
    """Plot each chain's path of sigma, a and b under Monte Carlo EM, on the working scale.

    Parameters
    ----------
    fit : Fit or DataTree
        From ``hyperparameters="mcem"``. `pm.sample` keeps the path only if it is given
        ``discard_tuned_samples=False``.
    ax : sequence of matplotlib Axes, optional
        One for each value estimated.
    """
    posterior = as_posterior(fit)
    if not (names := frozen_by_mcem(posterior)):
        raise ValueError('This fit did not use Monte Carlo EM: pass hyperparameters="mcem".')
    if "warmup_sample_stats" not in posterior.idata.children:
        raise ValueError("The path was discarded: sample with discard_tuned_samples=False.")
    collection, axes = panels(ax, len(names), (3.6, 3))
    for ax, name in zip(axes, names, strict=True):
        paths = posterior.idata["warmup_sample_stats"][f"mcem_{name}"].transpose("chain", "draw")
        for chain, path in enumerate(paths.values):
            ax.plot(np.arange(1, len(path) + 1), path, linewidth=1, label=f"chain {chain}")
        wide = 0 < 20 * paths.min() < paths.max()
        ax.set(xlabel="tuning draw", title=name, yscale="log" if wide else "linear")
        whole_ticks(ax.xaxis)
    axes[0].legend(frameon=False, fontsize="small")
    return collection


def plot_calibration(
    fit: Any,
    test: Any,
    *,
    blocks: int | str | None = None,
    envelope_prob: float | None = None,
    ax: Any = None,
    **kwargs: Any,
) -> "PlotCollection":
    """Plot how far held-out PIT values are from uniform, and intervals from their coverage.

    Both are ArviZ's Δ-ECDF plots. If its test rejects uniformity, it marks the points at fault.

    Parameters
    ----------
    fit : Fit or DataTree
    test : Observations, or anything that `Observations.from_matrix` takes
    blocks : int or str, optional
        Check the totals of the test cells in such blocks, as `Observations.split` makes them, and
        not single cells. Cells that were held out together are not independent.
    envelope_prob : float, optional
        The probability that a calibrated fit passes. The default comes from ``az.rcParams``.
    ax : two matplotlib Axes, optional
    **kwargs
        For `score_cells` or `score_blocks`.
    """
    from arviz_plots import plot_ecdf_pit

    scores = (
        score_cells(fit, test, **kwargs)
        if blocks is None
        else score_blocks(fit, test, blocks, **kwargs)
    )
    pit = xr.Dataset({"pit": ("cell", scores["pit"].to_numpy())})
    collection, axes = panels(ax, 2, (4.4, 3.2))
    for ax, coverage in zip(axes, (False, True), strict=True):
        # ArviZ sets the limits, which must not cut off a curve on axes that share them.
        is_shared = any(other.has_data() for other in ax.get_shared_y_axes().get_siblings(ax))
        earlier = np.abs(ax.get_ylim()).max() if is_shared else 0
        plot_ecdf_pit(
            xr.DataTree.from_dict({"test": pit}),
            group="test",
            sample_dims="cell",
            envelope_prob=envelope_prob,
            coverage=coverage,
            plot_collection=as_collection(pit, ax),
            visuals={"title": False},
        )
        reach = max(1.3 * np.abs(ax.get_ylim()).max(), earlier)  # with room for the p-value
        ax.set_ylim(-reach, reach)
    axes[0].set_ylabel("ECDF − uniform")
    axes[1].set_ylabel("coverage − probability")
    return collection
