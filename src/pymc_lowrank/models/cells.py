"""The observed cells inside a PyMC model: what every model starts from and ends with."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_lowrank import _memory, likelihoods
from pymc_lowrank._checks import check_choice, check_count
from pymc_lowrank.data import joins
from pymc_lowrank.data.kinds import SHARED
from pymc_lowrank.data.limits import SIDES, check_within, read_limit
from pymc_lowrank.data.neighbours import read_graph
from pymc_lowrank.data.notices import warn_of_table
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.data.scaling import Standardize
from pymc_lowrank.data.seasons import SPARSEST, TIMES
from pymc_lowrank.likelihoods import Family, choice
from pymc_lowrank.likelihoods.censored import censored
from pymc_lowrank.likelihoods.replicated import can_replicate, replicated
from pymc_lowrank.models import factors, features, formulas, ordering, structure
from pymc_lowrank.models.beta_prime import BetaPrime
from pymc_lowrank.models.defaults import Choices, choose, recorded_constants
from pymc_lowrank.models.description import add_description
from pymc_lowrank.models.formulas import AXES
from pymc_lowrank.models.parts import Parts
from pymc_lowrank.models.precision import require_double_precision
from pymc_lowrank.models.priors import Prior

NOISES = {"shared": (), "row": ("row",), "col": ("col",), "both": ("row", "col")}
# The work arrays of two chains, for each cell of a residual.
_RESIDUAL_BYTES = 200


class Cells(Parts):
    """Put a table's observed cells, dims and scaling into the current model.

    Every builder is `Cells`, then factors named U and V and perhaps a spectrum named d, then
    `observe`. A model written by hand that way is sampled just as fast.

    Parameters
    ----------
    data : Observations, or anything that `Observations.from_matrix` takes
    max_rank : int
        The number of components. It is capped at the smaller side of the matrix.
    defaults : "auto" or "paper"
        How to choose what is left out: from the data, as `complete` does, or as in the papers,
        with a normal likelihood, no scaling, no offsets and one noise level.
    columns : {"auto", "variables", "shared"}, optional
        Whether each column is a variable of its own, or all cells are of one quantity.
    likelihood : str, subclass of `likelihoods.Family`, or dict of them, optional
        A family for all columns of numbers, or for some columns by label; None there leaves one
        out. By default each variable, or the one quantity, gets a learned margin or classes.
    bounds : (lower, upper), or dict of them by column, optional
        The range of a learned margin. None for an end means to find it from the data.
    outliers : {"omit", "keep"}, optional
        Whether to keep values such as -999, and copies of a cell, from the model.
    standardize : bool, "global" or "column", optional
        How to put the data on a working scale. It implies a normal likelihood, as limits do.
    priors : dict, optional
        Replacements for default priors, by variable name. See `pymc_lowrank.models.priors`.
    noise : {"shared", "row", "col", "both"}, optional
        Heteroscedastic noise: whether each row, each column or both have their own noise level.
    lower, upper : number, or one per column or per cell, optional
        Censoring limits: a value at its limit means "this or beyond". NaN means no limit.
    row_features, col_features : DataFrame, optional
        Side information, indexed by label. Columns may be numbers or categories, with gaps.
    mask_features : bool
        Also learn from which cells are observed, which tells much in ratings.
    time : {"auto", "row", "col", "both", None}
        The sides that are ordered in time. "auto" finds them from the labels and, in a matrix of
        one quantity, from whether neighbours are alike.
    row_graph, col_graph : array, sparse matrix or DataFrame, optional
        Which rows, or columns, should be alike: an adjacency matrix, or a DataFrame of edges with
        two columns of labels and perhaps a third of weights.

    Attributes
    ----------
    observations : Observations
        The cells as the model has them: with a column for each level of an unordered variable,
        and without what is left out. Index a covariate of the data with `source` to match them.
    time : tuple of str
        The dims that are ordered in time.
    unit : float
        The size of the values on the working scale: 1 for standardised data.
    spectrum_scale, factor_scale : float
        The size of each d, or of each Gaussian factor, that would together explain the data.

    Examples
    --------
    >>> from pymc_lowrank.models import UnitBall
    >>> with pm.Model():
    ...     cells = Cells([[1.0, 2.0, np.nan], [2.0, 4.1, 5.9]], max_rank=2)
    ...     U = UnitBall("U", dims=("component", "row"))
    ...     V = UnitBall("V", dims=("component", "col"))
    ...     d = pm.HalfCauchy("d", cells.spectrum_scale, dims="component")
    ...     x = cells.observe(cells.product() + cells.offsets())
    """

    def __init__(
        self,
        data: Any,
        max_rank: int = 32,
        *,
        defaults: str = "auto",
        columns: str | None = None,
        likelihood: choice.Likelihood | None = None,
        bounds: Any = None,
        outliers: str | None = None,
        standardize: Standardize | None = None,
        priors: Mapping[str, Prior] | None = None,
        noise: str | None = None,
        lower: Any = None,
        upper: Any = None,
        row_features: Any = None,
        col_features: Any = None,
        mask_features: bool = False,
        time: str | None = "auto",
        row_graph: Any = None,
        col_graph: Any = None,
    ) -> None:
        max_rank = check_count("max_rank", max_rank)
        require_double_precision()
        table, arrays = Observations.coerce(data), {"lower": lower, "upper": upper}
        asked: dict[str, Any] = {"defaults": defaults, "columns": columns, "likelihood": likelihood}
        asked |= {"bounds": bounds, "outliers": outliers, "standardize": standardize}
        graphs = {"row_graph": row_graph, "col_graph": col_graph}
        chosen, self.treatment = choose(table, asked | arrays | graphs | {"time": time})
        self._fitted = fitted = self.treatment.fitted(table)
        warn_of_table(self.treatment, table, fitted)
        self.observations = obs = self.treatment.matrix(fitted)
        self._table = table
        family: Any = choice.family_of(self.treatment)
        self.family: type[Family] = family
        noise = (chosen.noise if family.noise else "shared") if noise is None else noise
        check_choice("noise", noise, NOISES if family.noise else ["shared"])
        scaling = chosen.standardize if standardize is None or standardize is True else standardize
        likelihood = chosen.likelihood if likelihood is None else choice.names_of(likelihood)
        options = {"likelihood": likelihood, "columns": chosen.columns, "noise": noise}
        options["standardize"] = None if likelihood == likelihoods.AUTO else scaling
        options["time"] = time = chosen.time if time == likelihoods.AUTO else time
        self.time = TIMES[time]
        arrays |= {"row_features": row_features, "col_features": col_features} | graphs
        given = {name: _describe(value) for name, value in arrays.items() if value is not None}
        given |= {name: str(asked[name]) for name in ("bounds", "outliers") if asked[name]}
        choices = Choices(chosen, options | {"mask_features": mask_features}, given)
        self._limits = {
            side: read_limit(obs, side, arrays[side]) for side in SIDES if side in given
        }
        for side, limit in self._limits.items():
            check_within(obs, side, limit)
        if self._limits and not getattr(family, "can_censor", False):
            raise ValueError(
                f"Censoring goes with the likelihood {likelihoods.names_with('can_censor')}, not "
                f"with {family.name!r}."
            )
        unit = 1.0
        if family.is_scaled and not scaling:
            unit = float(np.linalg.norm(obs.values) / np.sqrt(len(obs))) or 1.0
        super().__init__(min(max_rank, *obs.shape), unit, priors or {}, choices)

        labels = {"row": _coordinate(obs.row_labels), "col": _coordinate(obs.col_labels)}
        self.model.add_coords(labels | {"component": range(self.rank)})
        self.model.add_coord("cell", length=len(obs))
        pm.Data("row_index", obs.rows, dims="cell")
        pm.Data("col_index", obs.cols, dims="cell")
        if (recorded := recorded_constants()) is None:
            tables: Any = choice.tables_of(family, self.treatment, fitted, scaling)
            if col_features is not None and not self.treatment.is_one_to_one:
                aligned = joins.align(col_features, table.col_labels, "col")
                col_features = aligned.iloc[self.treatment.sources(table.shape[1])].set_axis(
                    obs.col_labels
                )
            features.add(obs, "row", row_features, mask_features)
            features.add(obs.transpose(), "col", col_features, mask_features)
            self._add_order(graphs)
        else:
            names = [name for name in (*family.table_names, "loc", "scale")]
            tables = {name: (recorded[name].dims, recorded[name].to_numpy()) for name in names}
            features.restore(recorded)
            ordering.restore(recorded)
        for name, (dims, values) in tables.items():
            for dim, size in zip(dims, values.shape, strict=True):
                if dim not in self.model.coords:
                    self.model.add_coord(dim, length=size)
            pm.Data(name, values, dims=dims)
        self.spectrum_scale = self.unit * float(np.prod(obs.shape, dtype=float) / self.rank) ** 0.5
        self.factor_scale = (self.unit**2 / self.rank) ** 0.25

    def _add_order(self, graphs: dict[str, Any]) -> None:
        """Add the times and the graphs of the two sides."""
        obs, table = self.observations, self._table
        for dim, data, labels in (
            ("row", obs.transpose(), table.row_labels),
            ("col", obs, table.col_labels),
        ):
            given = graphs[name := f"{dim}_graph"]
            if dim in self.time and given is not None:
                raise ValueError(f"The {dim}s can be ordered in time or have {name}, but not both.")
            if dim in self.time and dim == "col" and not self.treatment.is_one_to_one:
                raise ValueError('For time="col", every column must hold numbers and be modelled.')
            if dim in self.time:
                ordering.add_time(data, dim)
            elif given is not None:
                graph = read_graph(given, labels, name)
                if dim == "col" and not self.treatment.is_one_to_one:
                    sources = self.treatment.sources(len(labels))
                    graph = read_graph(graph.matrix()[sources][:, sources], sources, name)
                ordering.add_graph(graph, dim)

    @property
    def source(self) -> np.ndarray:
        """The number, in the data, of the observation behind each cell."""
        numbers = np.arange(len(self._table))[self.treatment.shown(self._table)]
        return numbers[self.treatment.expand(self._fitted.cols)[0]]

    def product(self) -> TensorVariable:
        """Sum U·d·V at the observed cells, from the model's variables with those names."""
        for axis in AXES:
            dims = tuple(self.model.named_vars_to_dims.get(axis.factors, ()))
            if set(dims) != {axis.dim, "component"}:
                raise ValueError(
                    f"The model needs a variable {axis.factors!r} with dims {axis.dim!r} and "
                    '"component".'
                )
        return formulas.product(self.model)

    def offsets(self) -> TensorVariable:
        """Make an offset for each column and each row, and add them up at the observed cells.

        The rows of a table of variables get none: its columns need not rise together.
        """
        has_rows = self.treatment.kind == SHARED or "row_offset" in self.model.named_vars
        row = factors.offset(self, "row", has_mean=False) if has_rows else None
        col = factors.offset(self, "col", has_mean=self.family.has_intercept)
        by_col = formulas.at_cells(self.model, col, "col")
        return by_col if row is None else formulas.at_cells(self.model, row, "row") + by_col

    def field(self, name: str) -> TensorVariable:
        """Make U or V as the spectral models do for a side that has times or a graph.

        Its steps have unit precision, which leaves the size of each component to d.
        """
        check_choice("name", name, [axis.factors for axis in AXES])
        axis = next(axis for axis in AXES if axis.factors == name)
        if not ordering.is_ordered(self, axis.dim):
            raise ValueError(f"For a field on {name}, give `Cells` time or {axis.dim}_graph.")
        return factors.independent(self, axis, 1.0)

    def residuals(self) -> Any:
        """Make a persistent residual for each series in time, and look it up at the observed cells.

        It is 0 if no side is in time, if the series are very sparse, or for a family such as the
        Poisson that has no normal noise.
        """
        data, terms = self.observations, []
        # A residual has a value in every cell, so its size must stay near that of the data.
        is_dense = len(data) >= SPARSEST * data.shape[0] * data.shape[1]
        if is_dense and self.family.has_exact_targets():
            _memory.require(
                _RESIDUAL_BYTES * len(self.time) * data.shape[0] * data.shape[1],
                f"A residual in each of {data.shape[0]:,} x {data.shape[1]:,} cells",
                "Pass `time=None`, or fit fewer series at a time.",
            )
            for dim in self.time:
                ordering.residual(self, dim, "row" if dim == "col" else "col")
                terms.append(formulas.residual(self.model, dim))
        return sum(terms[1:], terms[0]) if terms else 0

    def observe(self, z: TensorVariable) -> TensorVariable:
        """Add the noise and the observed variable x, and tell `pm.sample` about the Gibbs step.

        Parameters
        ----------
        z : TensorVariable
            Each observed cell's latent value on the working scale: `product`, plus other terms.
        """
        extra = structure.extra_terms(self.model, z)
        if extra is None:
            raise ValueError("z must be a sum in which cells.product() is one term.")
        if extra and all(term.ndim == 0 for term in extra):
            # The same in every cell, so the trace can hold it and predictions can add it.
            pm.Deterministic(formulas.INTERCEPT, sum(extra[1:], extra[0]).astype("float64"))
        family: Any = censored(self.family) if self._limits else self.family
        is_correlated = self.choices.defaults.replicates == "correlated" and can_replicate(family)
        family = replicated(family) if is_correlated and self._fitted.has_replicates else family
        self._declare_noise()
        family.declare(self)
        for side, limit in self._limits.items():
            pm.Data(side, limit.values, dims=limit.dims)
        heads = self.observations.subset(self.treatment.heads(self._fitted.cols))
        values = family.encode(heads, lambda name: self.model[name].get_value())
        if (dim := "cell" if len(heads) == len(self.observations) else "value") == "value":
            self.model.add_coord(dim, length=len(heads))
        x = formulas.observation(self.model, z, family, self._limits)
        x = self.model.register_rv(x, "x", observed=values, dims=(dim,))
        x.tag.likelihood = family, [*self._limits]
        self.choices.options["offsets"] = any(
            f"{d}_offset" in self.model.named_vars for d, _ in AXES
        )
        x.tag.choices, x.tag.treatment = self.choices, self.treatment
        self._refuse_unused_priors()
        add_description(self.model, self.family, [*self._limits], bool(extra), self.treatment)
        structure.tag(self.model)
        return x

    def _declare_noise(self) -> None:
        if self.family.noise in (None, "relative"):
            pm.Data("sigma", np.array(1.0))
        else:
            self.hyperprior("sigma", self.unit)
        for dim in NOISES[self.choices.options["noise"]]:
            if (name := f"{dim}_noise") in self.model.named_vars:
                continue
            if dim == "col" and self.treatment.kind != SHARED:
                BetaPrime(
                    name, self.hyperprior(f"{name}_shape", entry="variable_noise_shape"), dims=dim
                )
            else:
                shape = self.hyperprior(f"{name}_shape", entry="noise_shape")
                pm.Gamma(name, shape, shape, dims=dim)


def _describe(given: Any) -> str:
    shape = getattr(given, "shape", None)
    if shape == () or not hasattr(given, "__len__"):
        return str(given)
    return " x ".join(map(str, shape or [len(given)])) + " values"


def _coordinate(labels: pd.Index) -> pd.Index:
    # ArviZ would read tuples as a second axis.
    nested = labels.nlevels > 1 or isinstance(labels[0], tuple)
    return pd.Index([str(label) for label in labels]) if nested else labels
