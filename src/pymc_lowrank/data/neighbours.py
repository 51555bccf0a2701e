"""A graph on the rows or the columns, as users hold one."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from pymc_lowrank.data.frames import as_pandas
from pymc_lowrank.data.labels import check_labels, find

# The density needs the eigenvalues of each connected part, which take cubic time.
MOST_CONNECTED = 10_000


@dataclass(frozen=True)
class Graph:
    """The `edges`, each once as a pair of positions, and their `weights`, on `size` points."""

    edges: np.ndarray
    weights: np.ndarray
    size: int

    def matrix(self) -> sparse.csr_array:
        """Give the adjacency matrix."""
        half = sparse.csr_array((self.weights, tuple(self.edges.T)), (self.size, self.size))
        return half + half.T

    def normalised(self) -> Self:
        """Divide each weight by the square root of its two ends' degrees."""
        roots = np.sqrt(self.matrix().sum(axis=1))
        return replace(self, weights=self.weights / roots[self.edges].prod(axis=1))

    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the edges, the weights, and the eigenvalues of the points that have edges."""
        matrix = self.matrix()
        parts = connected_components(matrix, directed=False)[1]
        sizes = np.bincount(parts)
        if sizes.max() > MOST_CONNECTED:
            raise ValueError(
                f"The graph connects {sizes.max():,} points, and the limit is {MOST_CONNECTED:,}. "
                "Cut its weakest edges, or pass an embedding of it as features."
            )
        members = np.split(np.argsort(parts, kind="stable"), sizes.cumsum()[:-1])
        values = [linalg.eigvalsh(matrix[own][:, own].toarray()) for own in members if len(own) > 1]
        return self.edges, self.weights, np.concatenate(values).clip(-1, 1)


def read_graph(given: Any, labels: Any, what: str) -> Graph:
    """Read an adjacency matrix, or a DataFrame with two columns of labels and perhaps weights.

    An edge in either direction counts in both, and one from a point to itself is dropped.
    """
    given, labels = as_pandas(given), pd.Index(labels, tupleize_cols=False)
    if not isinstance(given, pd.DataFrame):
        if np.shape(given) != (len(labels),) * 2:
            raise ValueError(
                f"{what} must be a {len(labels):,} x {len(labels):,} adjacency matrix, or a "
                f"DataFrame of edges between labels, and it has the shape {np.shape(given)}."
            )
        entries = sparse.coo_array(given)
        ends, weights = entries.coords, entries.data
    elif given.shape[0] == given.shape[1] and given.index.isin(given.columns).all():
        entries = sparse.coo_array(given.fillna(0).to_numpy(np.float64))
        places = [find(labels, check_labels(own, what), what, strict=False) for own in given.axes]
        ends, weights = [p[c] for p, c in zip(places, entries.coords, strict=True)], entries.data
    elif given.shape[1] in (2, 3):
        ends = [find(labels, given.iloc[:, k], what, strict=False) for k in (0, 1)]
        weights = given.iloc[:, 2] if given.shape[1] == 3 else np.ones(len(given))
    else:
        raise ValueError(
            f"{what} must have the same labels on both axes, or else be a list of edges: two "
            "columns of labels, and perhaps a third of weights."
        )
    weights, (first, second) = np.asarray(weights, np.float64), np.sort(ends, axis=0)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"The weights of {what} must be finite and not negative.")
    if not (kept := (first >= 0) & (first < second) & (weights > 0)).any():
        raise ValueError(f"{what} has no edge between two of the table's labels.")
    strongest = pd.Series(weights[kept]).groupby([first[kept], second[kept]]).max()
    edges = strongest.index.to_frame().to_numpy(np.int64)
    return Graph(np.ascontiguousarray(edges), strongest.to_numpy(), len(labels))
