"""Heat maps of the completed matrix and of the factors' Gram matrices."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_lowrank import _memory
from pymc_lowrank._checks import check_count
from pymc_lowrank.data.labels import find
from pymc_lowrank.data.scaling import is_by_column
from pymc_lowrank.diagnostics.canvas import panels, whole_ticks
from pymc_lowrank.diagnostics.geometry import gram
from pymc_lowrank.diagnostics.source import as_posterior, thinned
from pymc_lowrank.results.columns import are_numbers
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.posterior import Posterior

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

_DRAWS, _NAMED_TICKS, _LABEL_LENGTH = 100, 25, 18


def plot_gram(fit: Any, components: int | None = None, *, ax: Any = None) -> "PlotCollection":
    """Plot the mean absolute `gram` matrices, which are the identity for orthonormal factors.

    Parameters
    ----------
    fit : Fit or DataTree
    components : int, optional
        By default, the inferred rank.
    ax : two matplotlib Axes, optional
    """
    matrices = abs(gram(fit, components)).mean("sample").values
    collection, axes = panels(ax, 2, (3.9, 3.4))
    end = matrices.shape[1] + 0.5
    for ax, matrix, name in zip(axes, matrices, "UV", strict=True):
        image = ax.imshow(matrix, "Blues", vmin=0, vmax=1, extent=(0.5, end, end, 0.5))
        ax.set(title=f"$|{name}^T {name}|$", xlabel="component")
        ax.grid(False)
        whole_ticks(ax.xaxis)
        whole_ticks(ax.yaxis)
    axes[1].figure.colorbar(image, ax=axes[1], shrink=0.85)
    return collection


def _shown(labels: pd.Index, counts: np.ndarray, wanted: Any, most: int, axis: str) -> np.ndarray:
    """Pick the positions asked for or else the best observed, in their own order."""
    if wanted is None:
        return np.sort(np.argsort(-counts, kind="stable")[:most])
    if not len(positions := pd.unique(find(labels, wanted, axis))):
        raise ValueError(f"No {axis} was asked for.")
    return positions


def _matrices(posterior: Posterior, i: np.ndarray, j: np.ndarray, extra: Extra) -> np.ndarray:
    """Return the observed values, posterior means and posterior sds of a block of cells."""
    data, size = posterior.fitted, len(i) * len(j)
    _memory.require(100 * size, f"A picture of {len(i):,} x {len(j):,} cells", "Show fewer.")
    rows, cols = pd.Index(i).get_indexer(data.rows), pd.Index(j).get_indexer(data.cols)
    inside = (rows >= 0) & (cols >= 0)
    cells = rows[inside] * len(j) + cols[inside]
    with np.errstate(invalid="ignore"):
        observed = np.bincount(cells, data.values[inside], size) / np.bincount(cells, None, size)

    def moments(at: Any, _: np.ndarray) -> np.ndarray:
        means = at.mean()
        return np.column_stack([means.mean(axis=1), means.std(axis=1)])

    draws = thinned(posterior, _DRAWS)
    table = posterior.map(moments, np.repeat(i, len(j)), np.tile(j, len(i)), draws, extra)
    return np.vstack([observed, table.T]).reshape(3, len(i), len(j))


def _name_ticks(axis: Any, labels: pd.Index, shown: np.ndarray, name: str, turn: int) -> None:
    if len(shown) <= _NAMED_TICKS:
        texts = [str(label) for label in labels[shown]]
        texts = [t if len(t) <= _LABEL_LENGTH else t[: _LABEL_LENGTH - 1] + "…" for t in texts]
        turn *= max(map(len, texts)) > 1
        axis.set_ticks(range(len(shown)), texts, parse_math=False, fontsize=7, rotation=turn)
    else:
        axis.set_ticks([])
        part = f" of {len(labels):,}" if len(shown) < len(labels) else ""
        axis.set_label_text(f"{len(shown):,}{part} {name}")


def plot_completion(
    fit: Any,
    rows: Any = None,
    cols: Any = None,
    *,
    max_size: int = 200,
    cmap: str = "viridis",
    extra: Extra = None,
    ax: Any = None,
) -> "PlotCollection":
    """Plot the observed cells, the posterior mean of every cell and its posterior sd.

    Columns in different units are shown standardized, and those of text not at all. The sd leaves
    out the noise.

    Parameters
    ----------
    fit : Fit or DataTree
    rows, cols : labels, optional
        Which to show, in this order.
    max_size : int
        Otherwise, show at most this many of each: those with most observations.
    cmap : str
        The colour map for the values.
    extra : function or number, optional
        Hand-written terms; see `Fit.predict`.
    ax : three matplotlib Axes, optional
    """
    from matplotlib import colormaps

    posterior, most = as_posterior(fit), check_count("max_size", max_size)
    data = posterior.observations
    i = _shown(data.row_labels, data.counts[0], rows, most, "row")
    j = _shown(data.col_labels, data.counts[1], cols, most, "column")
    if not (j := j[are_numbers(posterior)[j]]).size:
        raise ValueError(
            "None of these columns is modelled as numbers, so there is nothing to plot."
        )
    matrices = _matrices(posterior, i, j, extra)
    loc, scale = posterior.constant("loc"), posterior.constant("scale")
    if standardized := is_by_column(loc, scale):
        latent = posterior.treatment.expand(j)[1]
        matrices[:2] -= loc[latent]
        matrices /= scale[latent]
    collection, axes = panels(ax, 3, (3.9, 3.5))
    low, high = np.nanquantile(matrices[:2], [0.005, 0.995])
    values = {"cmap": colormaps[cmap].with_extremes(bad="white"), "vmin": low, "vmax": high}
    spread = {"cmap": "magma", "vmin": 0, "vmax": np.quantile(matrices[2], 0.995)}
    aspect = "equal" if 0.8 < len(i) / len(j) < 1.25 else "auto"
    titles = "observed", "completed", "uncertainty"
    images = []
    for ax, matrix, title, style in zip(
        axes, matrices, titles, (values, values, spread), strict=True
    ):
        images.append(ax.imshow(matrix, aspect=aspect, interpolation_stage="rgba", **style))
        ax.set(title=title, yticks=[])
        ax.grid(False)
        ax.spines[:].set(visible=True, color="0.7")
        _name_ticks(ax.xaxis, data.col_labels, j, "columns", 90)
    _name_ticks(axes[0].yaxis, data.row_labels, i, "rows", 0)
    for k, label in (1, "posterior mean"), (2, "posterior sd"):
        label += ", standardized" * standardized
        axes[k].figure.colorbar(images[k], ax=axes[k], label=label, shrink=0.85)
    return collection
