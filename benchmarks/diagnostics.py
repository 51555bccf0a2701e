"""The diagnostics put to the test: their alarms, LOO against held-out scores, and their cost.

python benchmarks/diagnostics.py alarms --data FOLDER
python benchmarks/diagnostics.py loo --data FOLDER
python benchmarks/diagnostics.py time --data FOLDER
"""

import time
import tracemalloc
import warnings
from itertools import product

import datasets
import numpy as np
import pandas as pd
from scipy.stats import ortho_group

import pymc_lowrank as plr
from pymc_lowrank import diagnostics, synthetic


def fit_quietly(data, model="adaptive", random_seed=1, **options):
    options |= {"likelihood": "normal", "columns": "shared"}
    with warnings.catch_warnings(action="ignore", category=plr.ConvergenceWarning):
        return plr.complete(data, model, random_seed=random_seed, progressbar=False, **options)


def with_second_chain(fit, change):
    """Copy the trace, and apply `change` to the second chain's variables in place."""
    idata = fit.idata.copy(deep=True)
    change(idata["posterior"].to_dataset().isel(chain=1).transpose(..., "component"))
    return idata


def turn(chain):
    """Apply a symmetry: signs and order if there is a spectrum, and otherwise any rotation."""
    rank, rng = chain.sizes["component"], np.random.default_rng(0)
    if "d" in chain:
        rotation = rng.permutation(np.eye(rank)) * rng.choice([-1, 1], rank)
        chain["d"].values[:] = chain["d"].values @ np.abs(rotation)
    else:
        rotation = ortho_group.rvs(rank, random_state=rng)
    for name in "UV":
        chain[name].values[:] = chain[name].values @ rotation


def stick(chain):
    for variable in chain.values():
        variable.values[:] = variable.values[0]


def alarms(_):
    """Count the runs that get an alarm, from the summary and from R-hat on the raw factors."""
    import arviz as az

    lines, short = [], {"tune": 5, "draws": 20, "sweeps": 1}
    for model, seed in product(("adaptive", "relaxed", "bpmf", "pmf"), range(1, 3)):
        data = synthetic.low_rank(100, 60, 3, random_seed=seed).matrix
        fit = fit_quietly(data, model, seed, max_rank=8)
        traces = {
            "default run": fit.idata,
            "one chain turned": with_second_chain(fit, turn),
            "one chain stuck": with_second_chain(fit, stick),
            "20 draws, 5 to tune": fit_quietly(data, model, seed, max_rank=8, **short),
        }
        for name, trace in traces.items():
            raw = getattr(trace, "idata", trace)["posterior"]["U"].isel(row=slice(5))
            raised = not diagnostics.summary(trace).converged, float(az.rhat(raw).max()) > 1.05
            lines.append((name, 1, *raised))
    table = pd.DataFrame(lines, columns=["trace", "runs", "summary", "R-hat of U"])
    print(table.groupby("trace", sort=False).sum().to_string())


def loo(folder):
    """Compare the log density per value that LOO estimates with that of held-out values."""

    def split(**options):
        return synthetic.low_rank(300, 200, 5, **options, random_seed=1).train

    sets = {
        "300 x 200, 50% missing": split(missing=0.5),
        "300 x 200, 92% missing": split(missing=0.92),
        **{name: datasets.load(folder, name) for name in ("ml-100k", "gdsc")},
    }
    lines = []
    for name, data in sets.items():
        # A small test share, so that both estimates are of nearly the same training set.
        train, test = data.split(0.1, random_seed=0)
        fit = fit_quietly(train, max_rank=16, tune=200, draws=300, sweeps=1)
        held = diagnostics.score_cells(fit, test)["log_density"]
        with warnings.catch_warnings(action="ignore"):
            found = diagnostics.loo(fit, max_cells=8000)
        own, high = found.elpd_i.to_series(), (found.pareto_k > found.good_k).values
        cells = train.subset(own.index)
        fitted = diagnostics.score(fit, cells)["log_density"]
        line = {"data": name, "training": fitted, "loo": own.mean()}
        line |= {"held out": held.mean(), "se of gap": np.hypot(own.sem(), held.sem())}
        lines.append(line | {"high k": high.mean()})
        if name == "ml-100k":
            counts = np.minimum(
                np.bincount(train.rows)[cells.rows], np.bincount(train.cols)[cells.cols]
            )
            bins = pd.cut(counts, [0, 5, 20, 100, np.inf])
            by_count = pd.Series(high).groupby(bins).mean()
    print(pd.DataFrame(lines).round(3).to_string(index=False))
    print("\nShare of high k on ml-100k, by the lesser of the row's and the column's counts")
    print(by_count.round(3).to_string())


def cost(folder):
    """Time each diagnostic on the default fit of MovieLens-1M."""
    train, test = datasets.split(folder, "ml-1m")
    fit = fit_quietly(train, "auto")
    print(fit, fit.summary(), sep="\n")
    calls = {
        "summary": diagnostics.summary,
        "rank": diagnostics.rank,
        "score": lambda fit: diagnostics.score(fit, test),
        "loo": diagnostics.loo,
        "aligned_factors": lambda fit: diagnostics.aligned_factors(fit, 5),
        "plot_completion": diagnostics.plot_completion,
    }
    for name, call in calls.items():
        with warnings.catch_warnings(action="ignore"):
            start = time.perf_counter()
            call(plr.Fit(fit.idata))
        print(f"{name:16} {time.perf_counter() - start:5.2f} s")
    tracemalloc.start()
    diagnostics.summary(fit)
    peak, dense = tracemalloc.get_traced_memory()[1], 8 * np.prod(train.shape)
    print(f"summary's peak memory {peak / 1e6:.0f} MB; one dense matrix {dense / 1e6:.0f} MB")


if __name__ == "__main__":
    experiments = {"alarms": alarms, "loo": loo, "time": cost}
    parser = datasets.parser(__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    arguments = parser.parse_args()
    experiments[arguments.experiment](arguments.data)
