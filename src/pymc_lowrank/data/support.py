"""The values that a quantity can take, as far as its observed ones show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

MOST_LEVELS = 50
# Numbers are levels if there are this few of them, each seen this often on average.
_FEW_LEVELS, _REPEATS = 12, 4
# Rounding is followed for whole numbers up to the first count of steps, and for others the second.
_WHOLE_STEPS, _OTHER_STEPS = 1e6, 1000
# A tie is a pile if it has this many cells, and away from an end this share of them too.
_PILE, _INNER_PILE, _MOST_PILES = 3, 0.05, 3
# Proportions and percentages: the upper bound holds if the values come this close to it.
_CEILINGS, _CLOSE = (1.0, 100.0), 0.8


@dataclass(frozen=True, eq=False)
class Support:
    """A quantity's possible values.

    Attributes
    ----------
    lower, upper : float
        Its bounds. One that was never observed is never drawn.
    step : float
        The spacing of its values if they are rounded, or else zero.
    is_whole : bool
        Whether its values are whole numbers, even if they are too far apart to need a `step`.
    piles : tuple
        Values that have a probability although the quantity is continuous.
    levels : tuple
        Its only values, if it has few.
    """

    lower: float = -np.inf
    upper: float = np.inf
    step: float = 0.0
    is_whole: bool = False
    piles: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    @classmethod
    def of_levels(cls, levels: np.ndarray) -> "Support":
        """Allow these values alone."""
        return cls(float(levels[0]), float(levels[-1]), levels=tuple(levels.tolist()))


def count_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct values, sorted, and their counts."""
    if len(values) > 10_000 and len(pd.unique(values[:10_000])) < 1000:  # Hashing beats sorting.
        counts = pd.Series(values).value_counts(sort=False).sort_index()
        return counts.index.to_numpy(), counts.to_numpy()
    return np.unique(values, return_counts=True)


def is_whole(values: np.ndarray) -> bool:
    """Tell whole numbers."""
    return bool((values == values.round()).all())


def has_few_levels(distinct: int, count: int) -> bool:
    """Tell whether so many values of so few kinds have shown all the kinds."""
    return distinct <= min(_FEW_LEVELS, count / _REPEATS)


def _step(distinct: np.ndarray) -> float:
    """Find the spacing that sorted values were rounded to, whatever their unit."""
    width = distinct[-1] - distinct[0]
    if is_whole(distinct) and width < 2**53:
        step = float(np.gcd.reduce((distinct - distinct[0]).astype(np.int64)))
        return step if width / step <= _WHOLE_STEPS else 0.0
    steps = np.round(width / np.diff(distinct).min())
    places = (distinct - distinct[0]) / width * steps
    # The tolerance lets through decimals that were stored in single precision.
    is_rounded = (
        len(distinct) > 3 and steps <= _OTHER_STEPS and np.allclose(places, places.round(), 0, 1e-3)
    )
    return width / steps if is_rounded else 0.0


def _has_pile_at_start(counts: np.ndarray, is_rounded: bool) -> bool:
    """Tell a first value that is too common to be the thin end of a tail."""
    return counts[0] >= _PILE and (
        not is_rounded or counts[0] > max(counts[1:4].max() / 2, 2 * _PILE)
    )


def read_support(
    distinct: np.ndarray,
    counts: np.ndarray,
    bounds: tuple[float | None, float | None],
    rounds: bool,
) -> Support:
    """Find the support of a quantity with many values. `bounds` that are None are found too.

    Values are taken as exact unless it `rounds`, and ties show that the rounding matters.
    """
    least, greatest = distinct[[0, -1]].tolist()
    step, has_ties = _step(distinct), len(distinct) < 0.9 * counts.sum()
    step = step if rounds and (has_ties or (is_whole(distinct) and counts.max() > 1)) else 0.0
    lower, upper = 0.0 if least >= 0 else -np.inf, 0.0 if greatest <= 0 else np.inf
    if lower == 0:
        upper = next((top for top in _CEILINGS if _CLOSE * top <= greatest <= top), upper)
    lower = least if _has_pile_at_start(counts, has_ties) else lower
    upper = greatest if _has_pile_at_start(counts[::-1], has_ties) else upper
    lower, upper = (
        own if given is None else given for own, given in zip((lower, upper), bounds, strict=True)
    )
    if step and len(distinct) == 2 and least - step <= lower and greatest + step >= upper:
        return Support.of_levels(distinct)  # The bounds leave room for no other value.
    inner = np.argsort(-counts[1:-1], kind="stable")[:_MOST_PILES] + 1
    piles = [*distinct[inner[counts[inner] >= max(_INNER_PILE * counts.sum(), 2 * _PILE)]]]
    piles += [bound for bound in (lower, upper) if bound in (least, greatest)]
    return Support(
        float(lower),
        float(upper),
        float(step),
        rounds and is_whole(distinct),
        tuple(sorted(map(float, piles))),
    )
