"""The result of `complete`."""

from functools import cached_property
from typing import Any, Literal

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from pymc_lowrank import diagnostics
from pymc_lowrank._checks import check_choice, check_counts
from pymc_lowrank.data.labels import find
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.models.formulas import COL, ROW
from pymc_lowrank.results import display, new_data, storage
from pymc_lowrank.results.extra import Extra
from pymc_lowrank.results.fold_in import briefly, fold_in
from pymc_lowrank.results.link import link_at
from pymc_lowrank.results.posterior import Posterior
from pymc_lowrank.results.predictor import SUMMARY, Predictor, central
from pymc_lowrank.runs.extension import extend
from pymc_lowrank.runs.run import Resources, warn_of_faults


class Fit(Predictor):
    """A fitted model: its draws, and predictions from them.

    `complete` and `load` return one. To wrap the result of `pm.sample`, call ``Fit(idata)``.

    Parameters
    ----------
    idata : xarray.DataTree
        The trace.
    observations : Observations, optional
        The training data. By default it is rebuilt from the trace, and imputes as a DataFrame.
    model : pymc.Model, optional
    options : dict, optional
        How `complete` built and sampled the model.
    cores : int, optional
        The most threads that predictions and diagnostics may use. By default, all cores.
    """

    def __init__(
        self,
        idata: xr.DataTree,
        observations: Observations | None = None,
        model: pm.Model | None = None,
        options: dict[str, Any] | None = None,
        cores: int | None = None,
    ) -> None:
        check_counts(cores=cores)
        super().__init__(Posterior(idata, observations, cores))
        self.model, self.options = model, options or {}

    @property
    def idata(self) -> xr.DataTree:
        """The trace."""
        return self.posterior.idata

    def __getstate__(self) -> dict[str, Any]:
        # The standard pickle can hold neither a PyMC model nor the lambdas among its priors.
        code = cloudpickle.dumps({"model": self.model, "options": self.options})
        return super().__getstate__() | {"model": code, "options": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state | cloudpickle.loads(state["model"]))

    @cached_property
    def rank(self) -> int:
        """The inferred rank, offsets aside. For PMF, which cannot infer it, the truncation."""
        return int(diagnostics.rank(self).estimate)

    def summary(self) -> diagnostics.Summary:
        """Check convergence on quantities that do not depend on the factors' signs or order."""
        return diagnostics.summary(self)

    def __repr__(self) -> str:
        return display.as_text(*display.facts(self.posterior, self.options, self.rank))

    def _repr_html_(self) -> str:
        return display.as_html(
            *display.facts(self.posterior, self.options, self.rank), self.columns
        )

    def link(
        self, z: ArrayLike | None = None, prob: float = 0.9, *, col: Any = None, extra: Extra = None
    ) -> pd.DataFrame:
        """Describe the learned monotone link, in the data's units.

        Parameters
        ----------
        z : array, optional
            Where to evaluate it, in standard deviations from the mean of each draw's latent values
            at the observed cells. By default, 61 points from -3 to 3.
        prob : float
            The probability within the central interval.
        col : label, optional
            The column whose units to use, if the columns were scaled apart.
        extra : function or number, optional
            See `predict`.

        Returns
        -------
        DataFrame
            Columns mean, sd, lower and upper, indexed by z.
        """
        grid = np.linspace(-3, 3, 61) if z is None else np.ravel(z).astype(np.float64)
        labels = self.observations.col_labels
        position = None if col is None else find(labels, col, "column").item()
        table = link_at(self.posterior, grid, position, extra).summary(central(prob), noise=False)
        return pd.DataFrame(table, pd.Index(grid, name="z"), SUMMARY)

    def fold_in(
        self,
        data: Any = None,
        axis: Literal["row", "col"] = "row",
        *,
        features: pd.DataFrame | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        extra: Extra = None,
        sweeps: int | None = None,
        random_seed: Any = 0,
    ) -> Predictor:
        """Add new rows or columns without refitting, by drawing them under each posterior draw.

        Parameters
        ----------
        data : Observations, table, Series or dict, optional
            The new rows, with some of the model's column labels; unlabelled, with all of its
            columns. A Series or dict is one row, labelled by the Series' name or else 0.
        axis : "row" or "col"
            Which side is new.
        features : DataFrame, optional
            Side features, with the new labels as its index or in a column. They are enough
            without any `data`.
        lower, upper : number or array, optional
            Censoring limits for the new observations, if not the model's.
        extra : function or number, optional
            See `predict`.
        sweeps : int, optional
            Updates under each draw. By default from 1 to 40, as the likelihood needs.
        random_seed : int or Generator, optional

        Returns
        -------
        Predictor
            With `predict`, `impute`, `top_n` and the rest, for the new rows alone. The fit itself
            does not change, and learns nothing from them.
        """
        check_counts(sweeps=sweeps)
        rng = np.random.default_rng(random_seed)
        return self._fold_in(data, axis, features, (lower, upper), rng, extra=extra, sweeps=sweeps)

    def impute_new(
        self,
        data: Any,
        axis: Literal["row", "col"] = "row",
        *,
        features: pd.DataFrame | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        extra: Extra = None,
    ) -> Any:
        """Complete new rows or columns. The arguments are those of `fold_in`.

        It estimates the same table as ``fold_in(data).impute()``. A row gets the same values
        whatever other rows come with it.
        """
        rng = np.random.default_rng(0)
        check_choice("axis", axis, ("row", "col"))
        fit = self
        if self.posterior.family.targets != "data" and extra is None:
            if axis not in self._brief:
                thinned = briefly(self.posterior, ROW if axis == "row" else COL)
                self._brief[axis] = Fit(thinned, self.observations, cores=self.posterior.cores)
            fit = self._brief[axis]
        new = fit._fold_in(data, axis, features, (lower, upper), rng, extra=extra, means=True)
        return new.impute(extra=extra)

    @cached_property
    def _brief(self) -> dict[str, "Fit"]:
        return {}

    def _fold_in(
        self,
        data: Any,
        axis: str,
        features: Any,
        limits: tuple[Any, Any],
        rng: np.random.Generator,
        **options: Any,
    ) -> Predictor:
        check_choice("axis", axis, ("row", "col"))
        prior = self._prior(ROW if axis == "row" else COL)
        new, features = new_data.read(self.posterior, prior.axis, data, features)
        options["features"] = new_data.features(prior, new, features)
        options["limits"] = new_data.limits(self.posterior, prior.axis, new, *limits)
        return Predictor(fold_in(prior.trace, prior, new, rng, **options), origin=self)

    def save(self, path: storage.FilePath) -> None:
        """Write the fit to one netCDF file, which `load` and ArviZ both open."""
        storage.save(path, self.idata, self.observations, self.options)

    def extend(
        self,
        draws: int | None = None,
        *,
        model: Any = None,
        cores: int | None = None,
        progressbar: bool = True,
        checkpoint: storage.FilePath | None = None,
        checkpoint_every: float = 300.0,
        scratch: storage.FilePath | None = None,
        **unsaved: Any,
    ) -> "Fit":
        """Return a new fit with more draws: the ones that a longer run would have made.

        Parameters
        ----------
        draws : int, optional
            How many to add to each chain. By default, those that an interrupted run had left to
            make, or else as many as there are.
        model : pymc.Model or function, optional
            For a loaded fit of your own model, that model.
        cores, progressbar, checkpoint, checkpoint_every, scratch
            See `complete`. The checkpoint is overwritten; `load` it and extend again to go on.
        **unsaved
            For a loaded fit, the options that were code, such as `priors`.
        """
        cores = self.posterior.cores if cores is None else cores
        resources = Resources(cores, checkpoint, checkpoint_every, scratch)
        earlier = self.idata, self.observations, self.options
        model = self.model if model is None else model
        run, idata = extend(*earlier, model, draws, unsaved, resources, progressbar)
        longer = Fit(idata, self.observations, run.model, run.options, cores)
        warn_of_faults(longer.summary(), run.options)
        return longer
