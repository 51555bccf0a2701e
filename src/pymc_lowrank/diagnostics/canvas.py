"""Matplotlib figures, handed back as ArviZ hands back its own. Both load only when needed."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def panels(ax: Any, count: int, size: tuple[float, float]) -> tuple["PlotCollection", np.ndarray]:
    """Make a row of panels, each of this size in inches, unless `ax` supplies them."""
    import matplotlib.pyplot as plt

    if ax is None:
        ax = plt.subplots(1, count, figsize=(size[0] * count, size[1]), layout="constrained")[1]
    axes = np.ravel(np.array(ax, dtype=object))
    if len(axes) != count:
        raise ValueError(f"This plot has {count} panel(s), and `ax` holds {len(axes)}.")
    plots = xr.DataArray(axes, {"panel": np.arange(count)})
    return as_collection(xr.Dataset(coords=plots.coords), plots), axes


def as_collection(data: xr.Dataset, plots: Any) -> "PlotCollection":
    """Let ArviZ draw on some axes."""
    from arviz_plots import PlotCollection

    figure = np.array(np.ravel(plots)[0].get_figure(root=True), dtype=object)
    viz = xr.DataTree(xr.Dataset({"figure": figure, "plot": plots}))
    return PlotCollection(data, viz, backend="matplotlib")


def whole_ticks(axis: Any) -> None:
    """Put an axis's ticks on whole numbers."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
