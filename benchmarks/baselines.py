"""Speed and accuracy of the point estimates. Name the parts to run."""

import os
import resource
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import datasets
import numpy as np
import pandas as pd

from pymc_lowrank import Observations, diagnostics, synthetic
from pymc_lowrank.baselines import HASI, M3F, MMC, RelaxedMAP, SoftImpute, lpav


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def warm_up(baseline):
    replace(baseline).fit(synthetic.low_rank(30, 20, 2, random_seed=0).train)


def isotonic(_):
    """Time lpav on a million points."""
    rng, size = np.random.default_rng(0), 1_000_000
    z = np.linspace(-3, 3, size)
    inputs = {
        "random": (rng.normal(size=size), rng.normal(size=size)),
        "noisy curve": (z, np.tanh(z) + 0.1 * rng.normal(size=size)),
        "sorted": (z, z),
        "reversed": (z, -z),
        "saw-tooth": (z, np.arange(size) % 2.0),
        "long saw-tooth": (z, np.arange(size) % 1000 / 1000),
    }
    lpav([0, 1], [1, 0])
    return pd.DataFrame(
        {
            f"L = {bound:g}": {name: timed(lpav, *pair, bound)[1] for name, pair in inputs.items()}
            for bound in (0.01, 1, 1000)
        }
    )


def against_r(options):
    """Time SoftImpute and R's softImpute on one problem, each on one core."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    train, _ = datasets.split(options.data, "ml-1m")
    centred = train.values - train.values.mean()
    train = Observations(train.rows, train.cols, centred, train.row_labels, train.col_labels)
    problem = SoftImpute(
        options.penalty, max_rank=options.max_rank, offsets=False, standardize=False, random_seed=0
    )
    lines = {}
    with tempfile.TemporaryDirectory() as folder:
        cells = {"row": train.rows, "col": train.cols, "value": centred}
        pd.DataFrame(cells).to_csv(Path(folder) / "cells.csv", index=False)
        for solver in options.solvers:
            script = Path(__file__).with_name("soft_impute.R")
            command = [options.rscript, script, folder, problem.penalty, problem.max_rank, solver]
            output = subprocess.run(list(map(str, command)), check=True, capture_output=True)
            seconds, objective, rank = map(float, output.stdout.split())
            lines[f"R, {solver}"] = {"seconds": seconds, "objective": objective, "rank": rank}
    target = min(line["objective"] for line in lines.values())
    for solver in ("als", "svd"):
        ours = replace(problem, solver=solver)
        warm_up(ours)
        _, seconds = timed(ours.fit, train)
        last = ours.history_.iloc[-1]
        line = {"seconds": seconds, "objective": last["objective"], "rank": ours.rank_}
        # The same whole fit, stopped ever later until it is as good as R's best.
        for tol in (1e-2, 1e-3, 1e-4, 1e-5):
            short, seconds = timed(replace(ours, tol=tol).fit, train)
            if short.history_["objective"].iloc[-1] <= target:
                line["seconds to R's objective"] = seconds
                break
        lines[f"ours, {solver}"] = line
    return pd.DataFrame(lines).T


def _tuned(options, name, baselines):
    train, test = datasets.split(options.data, name)
    lines = {}
    for label, baseline in baselines.items():
        baseline.random_seed = 0
        warm_up(baseline)
        _, seconds = timed(baseline.fit, train)
        lines[label] = {
            "rmse": diagnostics.score(baseline, test)["rmse"],
            "rank": baseline.rank_,
            "seconds": seconds,
            "peak MB so far": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
    return pd.DataFrame(lines).T


def ml_1m(options):
    """Tune and fit MMC-c at rank 10, and SoftImpute, on MovieLens-1M."""
    return _tuned(options, "ml-1m", {"MMC-c, rank 10": MMC(10), "SoftImpute": SoftImpute()})


def ml_100k(options):
    """Tune and fit every baseline on MovieLens-100K."""
    baselines = SoftImpute(), HASI(), RelaxedMAP(), M3F(), MMC()
    return _tuned(options, "ml-100k", {type(each).__name__: each for each in baselines})


PARTS = {"lpav": isotonic, "ml-1m": ml_1m, "ml-100k": ml_100k, "r": against_r}

if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--rscript", default="Rscript", help="an R that has softImpute")
    parser.add_argument("--solvers", nargs="+", default=["als", "svd"], help="R's solvers")
    parser.add_argument("--penalty", type=float, default=20.0)
    parser.add_argument("--max-rank", type=int, default=30)
    arguments = parser.parse_args()
    # R's part gives up all but one core, so it has to come last.
    for part in (part for part in PARTS if part in arguments.parts):
        print(PARTS[part].__doc__, PARTS[part](arguments).round(4).to_string(), sep="\n")
