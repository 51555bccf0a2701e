"""The prior of a row that the model has not seen. Columns are the same with the names swapped."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_lowrank.kernels.marginal import bordered_priors
from pymc_lowrank.models.formulas import Axis
from pymc_lowrank.models.own_priors import CONSTRAINED, ENTRY_WISE
from pymc_lowrank.models.side_priors import IN_TIME
from pymc_lowrank.results.fold_in.residuals import as_noise
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.trace import ALL


def _spread(rows: np.ndarray) -> np.ndarray:
    """Give a square root of the rows' covariance under each draw."""
    gaps = rows - rows.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(gaps.mT @ gaps / gaps.shape[1])
    return vectors * np.sqrt(values.clip(0))[:, None]


class RowPrior:
    """Under each draw, a new row is its `mean` plus `colour` of standard normal coordinates.

    A row's last coordinate is its offset, if the model has offsets. Unless the prior `is_gaussian`,
    the factors' coordinates are the factors themselves.
    """

    def __init__(self, trace: Posterior, axis: Axis) -> None:
        self.trace, self.axis = trace, axis = as_noise(trace, axis), axis
        kind = trace.description.sides[axis.dim]
        if kind == CONSTRAINED:
            raise ValueError(
                f"A constraint joins the entries of each {axis.dim} of {axis.factors}, and a trace "
                f"cannot put it on a new {axis.dim}. Add those to the table, and fit again."
            )
        self._is_in_time, self.is_entry_wise = kind.endswith(IN_TIME), kind == ENTRY_WISE
        self.rank = trace.truncation
        self.has_offset = f"{axis.dim}_offset" in trace
        self.has_noise = f"{axis.dim}_noise" in trace
        self.has_features = f"{axis.dim}_features" in trace
        self.has_classes = f"{axis.factors}_class_weights" in trace
        self.is_gaussian = not (self.has_classes or self.is_entry_wise)
        self.size = self.rank + self.has_offset
        known = trace.constant(f"{axis.dim}_features") if self.has_features else None
        self.root = self._factor_root(known)
        # Divided by this, the kernel's own offset is a standard coordinate.
        self.offset_sd = np.ones((trace.samples, 1))
        if self.has_offset and self._is_in_time:
            self.offset_sd = self._read(f"{axis.dim}_offset", ALL).std(axis=1, keepdims=True)
        elif self.has_offset:
            self.offset_sd = self._read(f"{axis.dim}_offset_sd", ALL)[:, None]
        scales = (trace.values("d") if "d" in trace else 1) / self.offset_sd
        scales = scales[..., None] if self.root.ndim == 3 else scales
        self._whitener = (self.root * scales).astype(trace.factor_dtype, "C")

    @cached_property
    def constants(self) -> dict[Any, xr.DataArray]:
        """The trace's constant data, which holds the features' encoding."""
        return dict(self.trace.idata["constant_data"].data_vars)

    def _read(self, name: str, draws: slice) -> np.ndarray:
        if name not in self.trace:
            raise ValueError(
                f"The model defines no {name!r}, so a new {self.axis.dim} has no prior."
            )
        return self.trace.values(name, draws).astype(np.float64)

    def _factor_root(self, features: np.ndarray | None) -> np.ndarray:
        """Return a square root of each draw's covariance: a matrix, or else a diagonal."""
        name = self.axis.factors
        if not self.is_gaussian:  # Such priors are on the factors as they are.
            return np.ones((self.trace.samples, self.rank))
        if self._is_in_time:  # A new time has no place among the others, and is like any of them.
            return np.concatenate([_spread(self._read(name, own)) for own in self.trace.blocks()])
        if f"{name}_precision" in self.trace:
            return np.linalg.inv(np.linalg.cholesky(self._read(f"{name}_precision", ALL))).mT
        # The ball has no prior for one more row. Its rows are close to independent normals.
        sds = []
        for block in self.trace.blocks():
            gaps = self.trace.values(name, block) - self._regression(name, features, block)
            sds.append(np.sqrt(np.einsum("smk,smk->sk", gaps, gaps) / gaps.shape[1]))
        return np.concatenate(sds)

    def _regression(self, name: str, features: np.ndarray | None, draws: slice) -> np.ndarray:
        """Return the prior mean of factors or offsets, as samples x rows x coordinates."""
        if self._is_in_time:
            means = [self._read(name, own).mean(axis=1) for own in self.trace.blocks()]
            return np.concatenate(means).reshape(self.trace.samples, 1, -1)
        mean = np.zeros((1, 1, 1))
        if f"{name}_mean" in self.trace:
            shared = self._read(f"{name}_mean", draws)
            mean = shared.reshape(len(shared), 1, -1)
        if features is not None and f"{name}_coef" in self.trace:
            coefficients = self.trace.values(f"{name}_coef", draws)
            mean = mean + features.astype(coefficients.dtype) @ np.atleast_3d(coefficients)
        return mean

    def mean(self, count: int, features: np.ndarray | None) -> np.ndarray:
        """Return the means of `count` new rows, as samples x rows x coordinates."""
        mean = np.empty((self.trace.samples, count, self.size))
        mean[..., : self.rank] = self._regression(self.axis.factors, features, ALL)
        if self.has_offset:
            mean[..., self.rank :] = self._regression(f"{self.axis.dim}_offset", features, ALL)
        return mean

    def colour(self, white: np.ndarray, draws: slice = ALL) -> np.ndarray:
        """Turn standard coordinates into deviations from the mean."""
        root, factors = self.root[draws], white[..., : self.rank]
        factors = factors @ root.mT if root.ndim == 3 else factors * root[:, None]
        if not self.has_offset:
            return factors
        return np.dstack([factors, white[..., -1] * self.offset_sd[draws]])

    def whiten(self, partners: np.ndarray, draws: slice) -> np.ndarray:
        """Turn the partners' factors into regressors for the standard coordinates."""
        root = self._whitener[draws]
        return partners @ root if root.ndim == 3 else partners * root[:, None]

    @cached_property
    def classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The log weights and the bordered priors of a mixture, as samples x classes."""
        weights, means, precisions = (
            self._read(f"{self.axis.factors}_class_{part}", ALL)
            for part in ("weights", "mean", "precision")
        )
        extra = [(0, 0), (0, 0), (0, int(self.has_offset))]
        means, precisions = np.pad(means, extra), np.pad(precisions, [*extra, extra[-1]])
        precisions[..., self.rank :, self.rank :] = 1
        return np.log(weights), bordered_priors(precisions, means)

    def noise_shape(self, draws: slice = ALL) -> np.ndarray:
        """Return the shape, which is also the rate, of the Gamma prior on a row's precision."""
        return self._read(f"{self.axis.dim}_noise_shape", draws).reshape(-1, 1)

    def variables(self, rows: np.ndarray, precisions: np.ndarray) -> dict[str, xr.Variable]:
        """Lay new rows out as the trace's own variables."""
        dim, lead = self.axis.dim, (self.trace.chains, self.trace.draws)
        arrays = {self.axis.factors: rows[..., : self.rank].astype(self.trace.factor_dtype, "C")}
        if self.has_offset:
            arrays[f"{dim}_offset"] = rows[..., -1].copy()
        if self.has_noise:
            arrays[f"{dim}_noise"] = precisions
        dims = ("chain", "draw", dim, "component")
        return {
            name: xr.Variable(dims[: array.ndim + 1], array.reshape(*lead, *array.shape[1:]))
            for name, array in arrays.items()
        }
