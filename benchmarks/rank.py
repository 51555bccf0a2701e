"""Rank recovery: the experiment of Song and Zhu (2016), and harder cases.

python benchmarks/rank.py paper
python benchmarks/rank.py hard
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd

import pymc_lowrank as plr
from pymc_lowrank import diagnostics, synthetic


def paper(seeds):
    """Fully observed 10q x 10q matrices of rank q, with 100 components."""
    for q, setting, seed in product(range(5, 50, 5), ("unit noise", "signal-to-noise 1"), seeds):
        noise = 1.0 if setting == "unit noise" else q**0.5
        data = synthetic.low_rank(10 * q, 10 * q, q, noise=noise, missing=0, random_seed=seed)
        fit = plr.complete(
            data.matrix, "adaptive", max_rank=100, tune=100, draws=30, sweeps=1, chains=1,
            likelihood="normal", noise="col", random_seed=seed, progressbar=False,
        )  # fmt: skip
        for rule in "threshold", "ratio":
            yield f"{setting}, {rule}", q, q, diagnostics.rank(fit, rule=rule).estimate


def hard_cases(seed):
    """Yield a name, the true rank, the data and the model's options."""

    def matrix(m=200, n=150, rank=5, **options):
        return synthetic.low_rank(m, n, rank, **options, random_seed=seed).matrix

    rng = np.random.default_rng([seed, 1])
    yield "pure noise", 0, matrix(rank=0), {}
    dominant = 100 * np.outer(rng.normal(size=200), rng.normal(size=150))
    yield (
        "one component 100 times the rest",
        5,
        matrix(rank=4) + dominant,
        {"standardize": "column"},
    )
    yield "500 x 500, 90% missing", 5, matrix(500, 500, missing=0.9), {}
    uneven = synthetic.power_law(1000, 800, 40_000, 5, noise=0.5, exponent=0.9, random_seed=seed)
    yield "power-law counts", 5, uneven, {"noise": "both"}
    yield "noiseless", 5, matrix(noise=0), {}
    yield "2000 x 25", 5, matrix(2000, 25, missing=0.2), {}
    heavy = matrix(noise=0) + rng.standard_t(2, (200, 150))
    yield "Student-t noise", 5, heavy, {"likelihood": "student_t"}
    yield "binary", 5, np.sign(matrix()), {"likelihood": "binary"}
    yield "five classes", 5, np.round(matrix() / 2).clip(-2, 2), {"likelihood": "ordinal"}
    yield "logistic link", 5, matrix(noise=0.1, steepness=2), {"likelihood": "monotone"}


def hard(seeds, models):
    """Each case under each of these models, with 30 components."""
    for seed, model in product(seeds, models):
        for name, truth, data, options in hard_cases(seed):
            options = {"likelihood": "normal", "noise": "col", "columns": "shared"} | options
            fit = plr.complete(
                data, model, 30, tune=200, draws=30, sweeps=1, chains=1,
                random_seed=seed, progressbar=False, **options,
            )  # fmt: skip
            yield model, name, truth, fit.rank


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=["paper", "hard"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--models", nargs="+", default=["adaptive"], help="for the hard cases")
    arguments = parser.parse_args()
    # The rank settles long before the chain would pass the convergence checks.
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    seeds = arguments.seeds
    runs = paper(seeds) if arguments.experiment == "paper" else hard(seeds, arguments.models)
    table = pd.DataFrame(runs, columns=["method", "case", "truth", "found"])
    found = table.groupby(["case", "truth", "method"], sort=False)["found"]
    print(found.agg(lambda ranks: " ".join(map(str, ranks))).unstack(sort=False).to_string())
    error = (table["found"] - table["truth"]).abs()
    counts = pd.DataFrame({"runs": 1, "exact": error == 0, "within 1": error <= 1})
    print("\n", counts.groupby(table["method"], sort=False).sum().to_string())


if __name__ == "__main__":
    main()
