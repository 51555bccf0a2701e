"""The data and its division into training and test cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from pymc_lowrank.data.observations import Observations, number_cells


@dataclass(frozen=True)
class Folds:
    """All the observations, and for each fold a bit-packed mask of those held out."""

    observations: Observations
    packed: list[np.ndarray]

    @classmethod
    def of(cls, data: Observations, folds: int | Iterable[Any], rng: np.random.Generator) -> Self:
        """Deal the cells into this many folds, or read the test sets given."""
        if isinstance(folds, Integral):
            masks: Iterable[np.ndarray] = _deal(data, int(folds), rng)
        elif isinstance(folds, Iterable):
            masks = (_mask(test, len(data), number) for number, test in enumerate(folds))
        else:
            raise TypeError(f"folds must be a whole number or a list of test sets, not {folds!r}.")
        if not (packed := [np.packbits(mask) for mask in masks]):
            raise ValueError("folds holds no test set.")
        return cls(data, packed)

    def __len__(self) -> int:
        return len(self.packed)

    def held(self, fold: int) -> np.ndarray:
        """Return the mask of one fold's test cells."""
        return np.unpackbits(self.packed[fold], count=len(self.observations)).view(bool)

    def split(self, fold: int) -> tuple[Observations, Observations]:
        """Return one fold's training and test cells."""
        held = self.held(fold)
        return self.observations.subset(~held), self.observations.subset(held)


def _deal(data: Observations, count: int, rng: np.random.Generator) -> Iterable[np.ndarray]:
    cells, distinct = number_cells(data.rows, data.cols, data.shape[1])
    if not 2 <= count <= distinct:
        raise ValueError(
            f"folds must be between 2 and the number of observed cells, {distinct:,}, not {count}."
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
