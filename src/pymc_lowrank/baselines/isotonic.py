"""Exact Lipschitz isotonic regression in O(n log n).

With the points sorted, let F_i(s) be the least cost of the first i when the last is fitted by s.
F_i' is piecewise linear and increasing. Going to the next point cuts it at its zero, inserts a flat
piece as long as the rise allowed, and adds the point's weight to every slope. So a piece is fixed
by its length and the total weight at its birth, and the pieces can sit unchanged in a splay tree
that is split at each new zero.
"""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from pymc_lowrank._jit import cached_njit

# A node is a piece, with the sums of length and of length * birth over its subtree. 0 is no node.
_LENGTH, _BIRTH, _SPAN, _MOMENT = range(4)


@njit(inline="always")
def _join(
    nodes: np.ndarray, children: np.ndarray, node: int, side: int, near: int, far: int
) -> None:
    """Hang `far` on the given side of `node` and `near` on the other."""
    children[node, side] = far
    children[node, 1 - side] = near
    length = nodes[node, _LENGTH]
    nodes[node, _SPAN] = length + nodes[near, _SPAN] + nodes[far, _SPAN]
    nodes[node, _MOMENT] = length * nodes[node, _BIRTH] + nodes[near, _MOMENT] + nodes[far, _MOMENT]


@cached_njit(nogil=True)
def _solve(
    x: np.ndarray,
    weights: np.ndarray,
    rises: np.ndarray,
    nodes: np.ndarray,
    children: np.ndarray,
    path: np.ndarray,
    fitted: np.ndarray,
) -> None:
    """Fit `x`, which lies in [0, 1], allowing a rise of ``rises[i]`` after point i."""
    root, start, total = 1, -1.0, 0.0
    nodes[root, _LENGTH] = 3.0
    for i in range(len(x)):
        weight = weights[i]
        total += weight

        # The root is the flat piece from `start`. Walk away from it until F' has reached zero.
        side = 1 if x[i] > start else 0
        node, depth, travelled = root, 0, 0.0
        needed = weight * abs(x[i] - start)
        if side == 0:
            path[0], node, depth = root, children[root, 0], 1
        while True:
            near = children[node, 1 - side] if node != root else 0
            climb = max(total * nodes[near, _SPAN] - nodes[near, _MOMENT], 0.0)
            if needed < climb:
                following = near
            else:
                needed -= climb
                travelled += nodes[near, _SPAN]
                length = nodes[node, _LENGTH]
                slope = max(total - nodes[node, _BIRTH], weight)
                following = children[node, side]
                if needed <= slope * length or following == 0:
                    break
                needed -= slope * length
                travelled += length
            path[depth] = node
            depth += 1
            node = following
        inside = min(needed / slope, length)
        start += (travelled + inside) * (2 * side - 1)
        fitted[i] = start

        # Cut that piece in two, then split the tree along the path, rotating as a splay does.
        twin, flat = 2 * i + 2, 2 * i + 3
        nodes[twin, _BIRTH] = nodes[node, _BIRTH]
        nodes[twin, _LENGTH] = length - inside if side == 1 else inside
        nodes[node, _LENGTH] = inside if side == 1 else length - inside
        _join(nodes, children, twin, 1, 0, children[node, 1])
        _join(nodes, children, node, 0, 0, children[node, 0])
        children[flat, 0], children[flat, 1] = node, twin
        while depth > 0:
            depth -= 1
            parent = path[depth]
            side = 1 if children[parent, 0] == node else 0
            node, far = parent, children[parent, side]
            if depth > 0 and children[path[depth - 1], 1 - side] == parent:
                depth -= 1
                node = path[depth]
                _join(nodes, children, node, side, far, children[node, side])
                far = node
            _join(nodes, children, parent, side, children[flat, side], far)
            children[flat, side] = parent
        root = flat
        nodes[root, _LENGTH], nodes[root, _BIRTH] = rises[i], total

    for i in range(len(x) - 2, -1, -1):
        fitted[i] = min(max(fitted[i], fitted[i + 1] - rises[i]), fitted[i + 1])


def fit_sorted(z: np.ndarray, x: np.ndarray, weights: np.ndarray, lipschitz: float) -> np.ndarray:
    """Solve the problem of `lpav` for strictly increasing `z`, without checking the input."""
    low, spread = x.min(), np.ptp(x)
    if spread == 0:
        return x.copy()
    # The fit stays within the range of x, so a longer rise (an infinite one too) never binds.
    with np.errstate(over="ignore"):
        rises = np.minimum(np.append(np.diff(z) * lipschitz, 0.0) / spread, 1.0)
    size = 2 * len(x) + 2
    fitted = np.empty(len(x))
    tree = np.zeros((size, 4)), np.zeros((size, 2), np.int32), np.empty(size, np.int32)
    _solve((x - low) / spread, weights / weights.max(), rises, *tree, fitted)
    return low + spread * fitted


def _vector(name: str, values: ArrayLike, size: int | None = None) -> np.ndarray:
    vector = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {vector.shape}.")
    if size is not None and len(vector) != size:
        raise ValueError(f"{name} has {len(vector)} values, but z has {size}.")
    if (bad := np.flatnonzero(~np.isfinite(vector))).size:
        raise ValueError(f"{name}[{bad[0]}] is {vector[bad[0]]}; every value must be finite.")
    return vector


def lpav(
    z: ArrayLike, x: ArrayLike, lipschitz: float = 1.0, weights: ArrayLike | None = None
) -> np.ndarray:
    """Fit `x` by a non-decreasing function of `z` whose slope is at most `lipschitz`.

    Minimises ``sum(weights * (y - x) ** 2)`` exactly. Points with equal `z` get equal values.

    Parameters
    ----------
    z, x : array_like
        The points, in any order.
    lipschitz : float
        The largest slope. ``np.inf`` gives ordinary isotonic regression.
    weights : array_like, optional
        A positive weight for each point.

    Returns
    -------
    numpy.ndarray
        The fitted values, in the order given.

    Examples
    --------
    >>> lpav([0, 1, 2], [0, 0, 6], lipschitz=1.0)
    array([1., 2., 3.])
    """
    z = _vector("z", z)
    x = _vector("x", x, len(z))
    weights = np.ones(len(z)) if weights is None else _vector("weights", weights, len(z))
    if not lipschitz >= 0:
        raise ValueError(f"lipschitz must be zero or more, not {lipschitz}.")
    if (bad := np.flatnonzero(weights <= 0)).size:
        raise ValueError(f"weights[{bad[0]}] is {weights[bad[0]]}; weights must be positive.")
    if len(z) == 0:
        return np.empty(0)
    knots, group = np.unique(z, return_inverse=True)
    pooled = np.bincount(group, weights)
    return fit_sorted(knots, np.bincount(group, weights * x) / pooled, pooled, lipschitz)[group]
