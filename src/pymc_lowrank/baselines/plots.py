"""Plots of a fitted baseline."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator


def _axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(figsize=(5, 3.4), layout="constrained")[1]


def plot_history(history: pd.DataFrame, scale: float | None, ax: Axes | None) -> Axes:
    """Plot the errors by iteration. `scale` is the data's, or None if it varies by column."""
    ax = _axes(ax)
    marker = "." if len(history) < 30 else ""
    label = "training" if scale else "training (standardized)"
    ax.plot(history["train_rmse"] * (scale or 1.0), label=label, marker=marker)
    if "monitor_rmse" in history:
        ax.plot(history["monitor_rmse"], label="monitored", marker=marker)
    low, high = ax.dataLim.intervaly
    ax.set(xlabel="iteration", ylabel="RMSE", yscale="log" if 0 < 10 * low < high else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def plot_link(
    z: np.ndarray,
    values: np.ndarray,
    link: Callable[[np.ndarray], np.ndarray],
    standardized: bool,
    ax: Axes | None,
) -> Axes:
    """Plot a link over the cells that it was fitted to."""
    ax = _axes(ax)
    ax.scatter(z, values, s=6, color="0.6", alpha=0.4, linewidths=0, label="observed cells")
    grid = np.linspace(z.min(), z.max(), 500)
    ax.plot(grid, link(grid), label="fitted link")
    ax.set(xlabel="latent value", ylabel="standardized value" if standardized else "value")
    ax.legend(frameon=False)
    return ax
