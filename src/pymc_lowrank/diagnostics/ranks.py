"""The posterior over the rank."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from pymc_lowrank._checks import check_choice, check_count
from pymc_lowrank.diagnostics.source import as_posterior, thinned
from pymc_lowrank.diagnostics.spectrum import largest_rank, spectra
from pymc_lowrank.diagnostics.threshold import signal_and_noise
from pymc_lowrank.results.posterior import Posterior

RANK_DRAWS = 200
_NEARLY_FULL = 0.9


@dataclass(frozen=True, eq=False, repr=False)
class Rank:
    """What a fit says about the rank, offsets aside. ``int()`` of it is the estimate.

    Attributes
    ----------
    estimate : int
        The most probable rank.
    probabilities : Series
        The posterior probability of each rank from 0 to the truncation.
    truncation : int
        The number of components in the model.
    inferred : bool
        False for PMF, which cannot shrink a component away. Its estimate is its truncation.
    fills_truncation : bool
        Whether the data uses nearly all components, and the matrix has room for more.
    """

    estimate: int
    probabilities: pd.Series
    truncation: int
    inferred: bool
    fills_truncation: bool

    def __int__(self) -> int:
        return self.estimate

    def __repr__(self) -> str:
        if not self.inferred:
            return f"Rank {self.estimate}, as set: this model does not infer a rank"
        return (
            f"Rank {self.estimate} of at most {self.truncation}, "
            f"with probability {self.probabilities[self.estimate]:.2f}"
        )


def _largest_ratio(posterior: Posterior, draws: slice) -> np.ndarray:
    sizes = posterior.values("d", draws) if "d" in posterior else spectra(posterior, draws)
    if sizes.shape[1] == 1:
        return np.ones(len(sizes), int)
    logs = np.log(np.sort(sizes.astype(np.float64))[:, ::-1].clip(np.finfo(float).tiny))
    return np.diff(logs).argmin(axis=1) + 1


def rank(fit: Any, *, rule: Literal["threshold", "ratio"] = "threshold") -> Rank:
    """Find the posterior over the rank, from up to 200 evenly spaced draws.

    Parameters
    ----------
    fit : Fit or DataTree
    rule : "threshold" or "ratio"
        "threshold" counts each draw's singular values that stand above the noise. "ratio" is the
        rule of Song and Zhu (2016): sort d, and cut where neighbours have the largest ratio. It
        cannot answer 0, and is misled by large ratios between dead components.
    """
    check_choice("rule", rule, ("threshold", "ratio"))
    posterior = as_posterior(fit)
    truncation, draws = posterior.truncation, thinned(posterior, RANK_DRAWS)
    inferred = not posterior.description.has_fixed_rank
    if not inferred:
        ranks = np.array([truncation])
    elif rule == "ratio":
        ranks = _largest_ratio(posterior, draws)
    else:
        values, thresholds = signal_and_noise(posterior, draws)
        ranks = (values > thresholds[:, None]).sum(axis=1)
    shares = np.bincount(ranks, minlength=truncation + 1) / len(ranks)
    estimate = int(shares.argmax())
    has_room = truncation < largest_rank(posterior)
    fills = inferred and has_room and estimate > _NEARLY_FULL * truncation
    probabilities = pd.Series(shares, name="probability").rename_axis("rank")
    return Rank(estimate, probabilities, truncation, inferred, fills)


def live_components(posterior: Posterior, components: int | None) -> int:
    """Check a number of components, which is the inferred rank by default."""
    if components is not None:
        return check_count("components", components, most=posterior.truncation)
    if not (estimate := rank(posterior).estimate):
        raise ValueError("The inferred rank is 0, so no component is live. Pass `components`.")
    return estimate
