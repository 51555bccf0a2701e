"""The learned margins as a PyMC distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_lowrank.graphs.distributions import CellsRV, log_normal_cdf, standard_normal

# In noise sds, this stands for infinity, where a gradient would not be a number.
_FAR = 1e4


def _at(table: Any, owners: Any, pieces: Any, shares: Any) -> Any:
    start = table[owners, pieces]
    return start + shares * (table[owners, pieces + 1] - start)


def _locate(table: Any, owners: Any, sizes: Any, x: Any, last: bool) -> tuple[Any, Any]:
    """Find the piece, and the share of it, at which a rising table first or last reaches x."""
    below = (pt.le if last else pt.lt)(table[owners], x[:, None]).sum(axis=1)
    pieces = pt.clip(below - 1, 0, sizes[owners] - 2)
    start = table[owners, pieces]
    return pieces, (x - start) / pt.maximum(table[owners, pieces + 1] - start, 1e-150)


class MarginRV(CellsRV):
    """Its parameters are z, sd, each cell's margin, the weights, and a `kernels.Margins`."""

    name = "margin"
    _print_name = ("Margin", "\\operatorname{Margin}")

    @staticmethod
    def draw(rng: Any, *parameters: Any) -> tuple[Any, Any]:
        z, sd, owners, weights, knots, candidates, sizes, bounds, steps, *_ = parameters
        rng, noise = standard_normal(rng, z)
        heights = (candidates * weights[:, None]).sum(axis=-1)
        x = _at(knots, owners, *_locate(heights, owners, sizes, z + sd * noise, False))
        step, first = steps[owners], knots[owners, 0]
        rounded = first + step * pt.floor((x - first) / pt.switch(step > 0, step, 1) + 0.5)
        return rng, pt.clip(pt.switch(step > 0, rounded, x), bounds[owners, 0], bounds[owners, 1])

    @staticmethod
    def density(value: Any, *parameters: Any) -> Any:
        z, sd, owners, weights, knots, candidates, sizes, bounds, steps, *_ = parameters
        heights, half = (candidates * weights[:, None]).sum(axis=-1), steps[owners] / 2
        lower, upper = bounds[owners, 0], bounds[owners, 1]
        first, last = (
            _locate(knots, owners, sizes, value + sign * half, sign > 0) for sign in (-1, 1)
        )
        low, high = ((_at(heights, owners, *place) - z) / sd for place in (first, last))
        is_first, is_last = value - half <= lower, value + half >= upper
        is_wide = is_first | is_last | (first[0] + first[1] < last[0] + last[1])

        # Each branch gets harmless arguments where the other one is taken.
        start = pt.switch(is_first, -_FAR, low)
        end = pt.switch(is_last, _FAR, pt.switch(is_wide, high, low + 1))
        near, far = log_normal_cdf(pt.minimum(end, -start)), log_normal_cdf(pt.minimum(start, -end))
        rise, run = (
            table[owners, last[0] + 1] - table[owners, last[0]] for table in (heights, knots)
        )
        slope = pt.switch(is_wide, 1, rise) / pt.switch(is_wide, 1, run) / sd
        density = pt.log(slope) - (low**2 + np.log(2 * np.pi)) / 2
        logp = pt.switch(is_wide, near + pt.log1mexp(far - near), density)
        return pt.switch((value < lower) | (value > upper), -np.inf, logp)
