"""The data and its division into training and test cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from pymc_lowrank.data.blocks import LAST, steps_from_the_end
from pymc_lowrank.data.observations import Observations, number_units

# The share of the times that the folds of forecasts divide among them.
_LAST_SHARE = 0.2


@dataclass(frozen=True)
class Folds:
    """All the observations, and for each fold a bit-packed mask of those held out.

    If the folds `are_forecasts` they run from the last period back, and each trains on the past.
    """

    observations: Observations
    packed: list[np.ndarray]
    are_forecasts: bool = False

    @classmethod
    def of(
        cls,
        data: Observations,
        folds: int | Iterable[Any],
        rng: np.random.Generator,
        blocks: int | str | None = None,
        time: str | None = "auto",
    ) -> Self:
        """Deal the cells into this many folds, or read the test sets given."""
        if isinstance(folds, Integral):
            masks: Iterable[np.ndarray] = (
                _last_periods(data, int(folds), time)
                if blocks == LAST
                else _deal(*number_units(data, blocks, time), int(folds), rng)
            )
        elif blocks is not None:
            raise TypeError("With blocks, folds must be their number, and not a list of test sets.")
        elif isinstance(folds, Iterable):
            masks = (_mask(test, len(data), number) for number, test in enumerate(folds))
        else:
            raise TypeError(f"folds must be a whole number or a list of test sets, not {folds!r}.")
        if not (packed := [np.packbits(mask) for mask in masks]):
            raise ValueError("folds holds no test set.")
        return cls(data, packed, blocks == LAST)

    def __len__(self) -> int:
        return len(self.packed)

    def held(self, fold: int) -> np.ndarray:
        """Return the mask of one fold's test cells."""
        return np.unpackbits(self.packed[fold], count=len(self.observations)).view(bool)

    def shown(self, fold: int) -> np.ndarray:
        """Return the mask of one fold's training cells."""
        hidden = range(0 if self.are_forecasts else fold, fold + 1)
        return ~np.any([self.held(own) for own in hidden], axis=0)

    def split(self, fold: int) -> tuple[Observations, Observations]:
        """Return one fold's training and test cells."""
        return self.observations.subset(self.shown(fold)), self.observations.subset(self.held(fold))


def _last_periods(data: Observations, count: int, time: str | None) -> Iterable[np.ndarray]:
    steps = steps_from_the_end(data, time)
    if not 1 <= count <= (most := (steps.max() + 1) // 2):
        raise ValueError(
            f"folds must be between 1 and half the number of times, {most:,}, not {count}."
        )
    length = max(int(_LAST_SHARE * (steps.max() + 1) / count), 1)
    return (steps // length == number for number in range(count))


def _deal(
    cells: np.ndarray, distinct: int, count: int, rng: np.random.Generator
) -> Iterable[np.ndarray]:
    if not 2 <= count <= distinct:
        raise ValueError(
            f"folds must be between 2 and the number of observed cells or blocks, {distinct:,}, "
            f"not {count}."
        )
    fold = (rng.permutation(distinct) % count)[cells]
    return (fold == number for number in range(count))


def _mask(test: Any, size: int, number: int) -> np.ndarray:
    mask = np.zeros(size, bool)
    try:
        if np.ndim(test) != 1:
            raise IndexError("it is not one-dimensional")
        mask[np.asarray(test)] = True
    except (IndexError, ValueError) as error:
        raise ValueError(
            f"Test set {number} must be a mask of the {size:,} observations, or their positions: "
            f"{error}."
        ) from None
    if mask.all() or not mask.any():
        raise ValueError(f"Test set {number} must hold some of the observations, but not all.")
    return mask
