"""Plots of a fitted baseline."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_lowrank.diagnostics.canvas import panels, whole_ticks

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_SIZE = 5.0, 3.4


def plot_history(history: pd.DataFrame, scale: float | None, ax: Any) -> "PlotCollection":
    """Plot the errors by iteration. `scale` is the data's, or None if it varies by column."""
    collection, (ax,) = panels(ax, 1, _SIZE)
    marker = "." if len(history) < 30 else ""
    label = "training" if scale else "training (standardized)"
    ax.plot(history["train_rmse"] * (scale or 1.0), label=label, marker=marker)
    if "monitor_rmse" in history:
        ax.plot(history["monitor_rmse"], label="monitored", marker=marker)
    low, high = ax.dataLim.intervaly
    ax.set(xlabel="iteration", ylabel="RMSE", yscale="log" if 0 < 10 * low < high else "linear")
    whole_ticks(ax.xaxis)
    ax.legend(frameon=False)
    return collection


def plot_link(
    z: np.ndarray,
    values: np.ndarray,
    link: Callable[[np.ndarray], np.ndarray],
    standardized: bool,
    ax: Any,
) -> "PlotCollection":
    """Plot a link over the cells that it was fitted to."""
    collection, (ax,) = panels(ax, 1, _SIZE)
    ax.scatter(z, values, s=6, color="0.6", alpha=0.4, linewidths=0, label="observed cells")
    grid = np.linspace(z.min(), z.max(), 500)
    ax.plot(grid, link(grid), label="fitted link")
    ax.set(xlabel="latent value", ylabel="standardized value" if standardized else "value")
    ax.legend(frameon=False)
    return collection
