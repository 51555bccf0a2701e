"""One pass through what touches each dependency, for installations that the tests do not run in."""

import sys
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pymc_lowrank as plr

warnings.simplefilter("ignore", plr.ConvergenceWarning)
made = plr.synthetic.low_rank(300, 12, rank=2, noise=0.3, missing=0.3, random_seed=1)
table = pd.DataFrame(made.matrix, pd.date_range("2024", periods=300, tz="UTC"))
quick = {"max_rank": 5, "tune": 100, "draws": 50, "random_seed": 1, "progressbar": False}

plr.complete(table, scratch=".", **quick).save("fit.nc")
fit = plr.load("fit.nc").extend(10, progressbar=False)
assert fit.rank == 2
assert np.std((fit.impute() - made.truth)[table.isna()].stack().dropna()) < 0.35
assert fit.impute_new(table[:3]).notna().all(axis=None)
with warnings.catch_warnings(action="ignore"):
    assert len(az.compare({"a": plr.diagnostics.loo(fit), "b": plr.diagnostics.loo(fit)})) == 2
plr.diagnostics.plot_completion(fit).savefig("completion.png")
plr.diagnostics.plot_calibration(fit, table).savefig("calibration.png")

with plr.models.bpmf(made.matrix, 2):
    idata = pm.sample(20, tune=50, chains=1, compute_convergence_checks=False, quiet=True)
assert plr.diagnostics.score(idata, made.test)["rmse"] < 0.6
print(f"Works on Python {sys.version.split()[0]}, from {plr.__file__}")
