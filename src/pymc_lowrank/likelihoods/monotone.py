"""The monotone link: x = g(z) + noise, with g rising and linear between knots."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtri

from pymc_lowrank.graphs.queries import Dependencies, ascending, same
from pymc_lowrank.kernels import truncated_normal
from pymc_lowrank.kernels.piecewise import PiecewiseLinear, knot_moments
from pymc_lowrank.likelihoods.family import Sampler, Targets
from pymc_lowrank.likelihoods.normal import Normal

# Knots at normal quantiles, so that each piece of the link sees about as many cells.
_KNOTS = np.concatenate([[-8, -5], 1.5 * ndtri(np.arange(1, 64) / 64), [5, 8]])
_SCANS = 4
# σ has a falling lower bound until this share of tuning. It starts at this share of the data's RMS.
_COOL_BY, _HOTTEST = 0.9, 0.97


class Monotone(Normal):
    """Normal noise around a learned link of z, whose prior mean is close to the identity."""

    name = "monotone"
    inputs = ("link", "link_knots")
    targets = "linked"
    is_linear = can_censor = False

    @classmethod
    def declare(cls, cells: Any) -> None:
        knots = cells.unit * _KNOTS
        cells.model.add_coords({"knot": range(len(knots)), "piece": range(len(knots) - 1)})
        pm.Data("link_knots", knots, dims="knot")
        first = pm.Normal("link_start", knots[0], 8 * cells.unit)
        steps = pm.Exponential("link_steps", 1 / np.diff(knots), dims="piece")
        pm.Deterministic("link", ascending(first, steps), dims="knot")

    @classmethod
    def conjugate(cls, graph: Dependencies) -> dict[Any, str]:
        parts = [graph.model.named_vars.get(name) for name in ("link_start", "link_steps")]
        is_usual = all(map(graph.is_plain, parts, (pm.Normal, pm.Exponential)))
        return dict.fromkeys(
            parts * (is_usual and same(graph.model["link"], ascending(*parts))), "link"
        )

    @classmethod
    def seconds(cls, rank: int) -> float:
        return 40e-9 * rank

    def distribution(self) -> Any:
        knots, link = self.given["link_knots"], self.given["link"]
        inside = pt.clip(self.z, knots[0], knots[-1])
        piece = pt.clip(pt.searchsorted(knots, inside) - 1, 0, knots.shape[0] - 2)
        slopes = (link[1:] - link[:-1]) / (knots[1:] - knots[:-1])
        centre = link[piece] + slopes[piece] * (inside - knots[piece])
        return pm.Normal.dist(self.loc + self.scale * centre, self.scale * self.sd)

    def link(self) -> PiecewiseLinear:
        """Return each draw's link."""
        return PiecewiseLinear(self.given["link_knots"], self.given["link"])

    def centre(self) -> np.ndarray:
        return self.link()(self.z)

    def block_mean(self) -> np.ndarray:
        return self.loc + self.scale * self.link().in_single_precision(self.z)

    def yardstick(self) -> Any:
        # The link can undo any stretching of z.
        return self.z.std(axis=0).clip(np.finfo(float).tiny)

    def augment(self, x: np.ndarray, rng: np.random.Generator) -> Targets:
        return super().augment(x, rng)._replace(link=self.link())

    def update(self, x: np.ndarray, sampler: Sampler, rng: np.random.Generator) -> Targets:
        plain = super().augment(x, rng)
        if sampler.is_warming_up:  # The factors find their start as if there were no link.
            return plain
        if sampler.sigma_is_free and sampler.progress < _COOL_BY:
            # A steep link and a small σ would freeze the factors before the spare ones had died.
            heat = _HOTTEST * sampler.data_rms * (1 - sampler.progress / _COOL_BY) ** 1.3
            sampler.state["sigma"] = np.maximum(sampler.state["sigma"], heat)
        if (start := sampler.prior("link_start")) and (steps := sampler.prior("link_steps")):
            sampler.refresh(self)._draw_link(plain.values, [*start, *steps], sampler, rng)
        return plain._replace(link=sampler.refresh(self).link())

    def _draw_link(
        self,
        values: np.ndarray,
        prior: list[np.ndarray],
        sampler: Sampler,
        rng: np.random.Generator,
    ) -> None:
        """Draw the heights at even knots, then at odd ones, each between its neighbours."""
        knots, (mean, sd, step_means) = self.given["link_knots"][0], prior
        count = len(knots)
        position = np.interp(self.z, knots, np.arange(count))
        pieces = np.minimum(position.astype(np.intp), count - 2)
        diagonal, beside, linear = knot_moments(
            pieces, position - pieces, self.sd**-2, values, count
        )
        linear += np.diff(np.pad(1 / step_means + 0 * beside, 1))
        linear[0] += mean / sd**2
        diagonal[0] += 1 / sd**2
        # Where no cell informs a knot its density is exponential: a normal's far tail.
        diagonal = np.maximum(diagonal, 1e-12 / sampler.data_rms**2)
        heights, beside = np.pad(self.given["link"][0], 1), np.pad(beside, 1)
        for parity in (0, 1) * _SCANS:
            own, heights[[0, -1]] = np.arange(parity, count, 2), 0
            pull = linear[own] - beside[own] * heights[own] - beside[own + 1] * heights[own + 2]
            heights[[0, -1]] = -np.inf, np.inf
            heights[own + 1] = truncated_normal(
                rng, pull / diagonal[own], diagonal[own] ** -0.5, heights[own], heights[own + 2]
            )
        sampler.state["link_start"] = heights[1]
        sampler.state["link_steps"] = np.maximum(np.diff(heights[1:-1]), 1e-300)
