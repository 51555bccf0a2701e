"""The size below which a singular value is noise."""

from dataclasses import replace

import numpy as np

from pymc_lowrank.diagnostics.source import some_cells
from pymc_lowrank.diagnostics.spectrum import largest_rank, spectra, typical_noise
from pymc_lowrank.likelihoods.replicated import SHARE, effective_weights
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL

# A component weaker than sd * (mn)^(1/4) cannot be told from noise, and the posterior lets spare
# components wander up to about there. This is the room left above it, and more under a Wishart
# prior, which does not let a variance approach zero.
_MARGIN, _WISHART_MARGIN = 1.5, 2.0
# How far above the threshold, in sds of the data, that prior has been seen to hold a spare one.
_WISHART_REACH = 4.0
_GAP = 2.0
_INFORMATION_CELLS = 1000


def _information(posterior: Posterior, draws: slice) -> np.ndarray | float:
    """Estimate the Fisher information on z in one observation, relative to normal noise."""
    if posterior.family.targets == "data" and not posterior.description.is_censored:
        return 1.0
    at = posterior.at_observed(some_cells(posterior, _INFORMATION_CELLS), draws, extra=0)
    x, step = at.sample(np.random.default_rng(0)), 1e-3
    above, below = (replace(at, z=at.z + sign * step * at.sd).logpdf(x) for sign in (1, -1))
    return np.mean(((above - below) / (2 * step)) ** 2, axis=0).clip(1e-12)


def _data_size(posterior: Posterior) -> float:
    """Return about the root mean square of the data on the working scale."""
    if not posterior.family.is_scaled:
        return 1.0
    data = posterior.matrix.subset(some_cells(posterior, 10_000))
    loc, scale = (posterior.constant(name)[data.cols] for name in ("loc", "scale"))
    return float(np.sqrt(np.mean(((data.values - loc) / scale) ** 2)))


def _above_the_bulk(values: np.ndarray, threshold: float, reach: float) -> float:
    """Move the threshold into the last wide gap above it, if only small values lie between.

    With little noise, a Wishart prior holds the spare components above the noise. They then fit it,
    sigma comes out too small, and they form a smooth bulk above the threshold.
    """
    gaps = np.flatnonzero((values[:-1] > threshold) & (values[:-1] > _GAP * values[1:]))
    if gaps.size and threshold < values[gaps[-1] + 1] < threshold + reach:
        return float(np.sqrt(_GAP) * values[gaps[-1] + 1])
    return threshold


def signal_and_noise(posterior: Posterior, draws: slice = ALL) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's weighted singular values, and the threshold for them."""
    values = spectra(posterior, draws, weighted=True)
    data, count = posterior.matrix, float(len(posterior.matrix))
    area = np.prod([float(np.count_nonzero(counts)) for counts in data.counts])
    if SHARE in posterior:
        count = effective_weights(data.rows, data.cols, posterior.values(SHARE).mean()).sum()
    noise = typical_noise(posterior, draws) / np.sqrt(_information(posterior, draws))
    if posterior.residuals:
        noise = np.sqrt(noise**2 + np.median(posterior.residual_variances("row")))
    edge = noise * area**0.25 / np.sqrt(count / area)
    if not any(kind.startswith("normal-wishart") for kind in posterior.description.sides.values()):
        return values, _MARGIN * edge
    reach = _WISHART_REACH * _data_size(posterior)
    pairs = zip(values[:, : largest_rank(posterior)], _WISHART_MARGIN * edge, strict=True)
    return values, np.array([_above_the_bulk(*pair, reach) for pair in pairs])
