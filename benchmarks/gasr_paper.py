"""The two tables of Song and Zhu (2016), ours beside the printed figures."""

import warnings
from dataclasses import replace
from functools import cache

import datasets
import numpy as np
import pandas as pd

import pymc_lowrank as plr
from pymc_lowrank.baselines import HASI, M3F, MMC, RelaxedMAP, SoftImpute

# The paper's models have no offsets, no standardizing and one noise level. It runs 100 sweeps.
PLAIN = {"defaults": "paper"}
GASR = {"model": "adaptive", "tune": 20, "draws": 80} | PLAIN
RUN = {"chains": 1, "tune": 100, "draws": 100, "sweeps": 1, "likelihood": "normal"}

BASELINES = {
    "M3F, rounded": M3F(rounded=True),
    "M3F": M3F(),
    "SoftImpute, SVD": SoftImpute(solver="svd"),
    "SoftImpute, ALS": SoftImpute(),
    "HASI": HASI(),
    "relaxed MAP": RelaxedMAP(),
    "MMC-1": MMC(method="one-step"),
    "MMC-LS": MMC(method="least-squares"),
    "MMC-c": MMC(),
}
# These solve the same problem as another, and take its settings.
TUNED_AS = {
    "M3F, rounded": "M3F",
    "SoftImpute, SVD": "SoftImpute, ALS",
    "relaxed MAP": "SoftImpute, ALS",
}
MODELS = {
    "GASR, element-wise": GASR | {"scheme": "elementwise", "hyperparameters": "mcem"},
    "GASR, blocked": GASR,
    "BPMF, plain": {"model": "bpmf"} | PLAIN,
    "pmf": "pmf",
    "relaxed": "relaxed",
    "adaptive": "adaptive",
    "bpmf": "bpmf",
    "auto": "auto",
}
PRINTED_MOVIELENS = {  # NMAE, RMSE
    "M3F, rounded": (0.1652, 0.9644),
    "SoftImpute, SVD": (0.1829, 0.9469),
    "SoftImpute, ALS": (0.1783, 0.9196),
    "HASI": (0.1813, 0.9444),
    "BPMF, plain": (0.1663, 0.8460),
    "GASR, element-wise": (0.1673, 0.8528),
}

# Size: truncation and true rank.
SIZES = {500: (30, 5), 1000: (50, 10)}
PRINTED_MISSING = {  # BPMF, GASR
    500: {
        0.9: (1.6842, 0.1992),
        0.8: (0.3210, 0.1321),
        0.5: (0.1304, 0.0841),
        0.0: (0.0933, 0.0724),
    },
    1000: {
        0.9: (0.9422, 0.2513),
        0.8: (0.2396, 0.1688),
        0.5: (0.1105, 0.1270),
        0.0: (0.0859, 0.1115),
    },
}
SCORED_CELLS = 50_000


def movielens(options):
    """MovieLens-1M, five 80/20 splits: mean and standard deviation."""
    data = datasets.load(options.data, "ml-1m")
    tests = [
        np.random.default_rng(seed).permutation(len(data))[: len(data) // 5] for seed in range(5)
    ]

    @cache
    def settings(name):
        first_train = data.subset(np.setdiff1d(np.arange(len(data)), tests[0]))
        chosen = replace(BASELINES[name], random_seed=0).fit(first_train).settings_
        print(name, chosen, flush=True)
        return chosen

    methods = {
        name: MODELS.get(name) or replace(BASELINES[name], **settings(TUNED_AS.get(name, name)))
        for name in options.methods
    }
    table = plr.compare(methods, data, tests, max_rank=30, random_seed=0, **RUN)
    fits = pd.DataFrame(table.attrs["fits"]).groupby("method")
    printed = pd.DataFrame(PRINTED_MOVIELENS, ["printed nmae", "printed rmse"]).T
    spread = fits[["nmae", "rmse"]].std().add_suffix(" sd")
    return table[["nmae", "rmse", "rank", "folds", "converged"]].join([spread, printed])


def _recover(size, missing, seed):
    truncation, rank = SIZES[size]
    made = plr.synthetic.low_rank(size, size, rank, missing=missing, random_seed=seed)
    rows, cols = np.random.default_rng(seed).integers(size, size=(2, SCORED_CELLS))
    truth = made.truth[rows, cols]
    methods = {
        "adaptive": ("adaptive", truncation),
        "bpmf": ("bpmf", truncation),
        "bpmf, true rank": ("bpmf", rank),
    }
    for name, choice in methods.items():
        fit = plr.complete(
            made.train, *choice, random_seed=seed, progressbar=False, noise="col", **RUN
        )
        error = fit.predict(rows, cols)["mean"].to_numpy() - truth
        scores = {"rmse": np.sqrt(np.mean(error**2)), "rank": fit.rank}
        scores["relative"] = np.linalg.norm(error) / np.linalg.norm(truth)
        yield {"size": size, "missing": missing, "method": name} | scores


def missing_rates(options):
    """Synthetic matrices with unit noise: the error against the noiseless truth."""
    cases = [(size, missing) for size in options.sizes for missing in PRINTED_MISSING[size]]
    fits = pd.DataFrame(
        line for case in cases for seed in range(options.repeats) for line in _recover(*case, seed)
    )
    table = fits.groupby(["size", "missing", "method"], sort=False).agg(
        rmse=("rmse", "mean"), relative=("relative", "mean"), ranks=("rank", list)
    )
    for size, missing in cases:
        rank, case = SIZES[size][1], (size, missing)
        oracle = table.loc[(*case, "bpmf, true rank"), "rmse"]
        here = table.index.droplevel("method").isin([case])
        table.loc[here, "over true rank"] = table["rmse"] / oracle - 1
        table.loc[here, "floor"] = np.sqrt(rank * (2 * size - rank) / (size**2 * (1 - missing)))
        for name, figure in zip(("bpmf", "adaptive"), PRINTED_MISSING[size][missing], strict=True):
            table.loc[(*case, name), "printed"] = figure
    return table


PARTS = {"movielens": movielens, "missing": missing_rates}

if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    names = [*BASELINES, *MODELS]
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    parser.add_argument("--sizes", nargs="+", type=int, choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=1, help="matrices for each missing rate")
    arguments = parser.parse_args()
    # One short chain is enough for a mean, though not for the checks on every invariant.
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    for part in arguments.parts:
        print(PARTS[part].__doc__, PARTS[part](arguments).round(4).to_string(), sep="\n")
