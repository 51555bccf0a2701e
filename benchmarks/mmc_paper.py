"""The experiments of Ganti, Balzano and Willett (2015), with our other methods beside MMC."""

import warnings
from dataclasses import replace
from itertools import product

import datasets
import numpy as np
import pandas as pd

import pymc_lowrank as plr
from pymc_lowrank.baselines import MMC, SoftImpute

STEEPNESS = (1, 10, 40)
RUN = {"chains": 1, "tune": 200, "draws": 200, "sweeps": 1}


def methods(rank=None):
    return {
        "MMC-1": MMC(rank, method="one-step"),
        "MMC-LS": MMC(rank, method="least-squares"),
        "MMC-c": MMC(rank),
        "SoftImpute": SoftImpute(),
        "adaptive": {"model": "adaptive", "time": None},
    }


def logistic(shape, steepness, seed):
    return plr.synthetic.low_rank(
        *shape, 5, noise=0, missing=0.65, steepness=steepness, random_seed=seed
    )


def held_out(chosen, data, test, max_rank):
    chosen = {name: method for name, method in chosen.items() if name in arguments.methods}
    options = {"max_rank": max_rank, "random_seed": 0, "progressbar": False}
    return plr.compare(chosen, data, [test], **options, **RUN)


def synthetic():
    """Logistic link, rank 5, 35% observed: mean RMSE on the hidden cells of three matrices."""
    columns = {}
    for shape, steepness in product([(300, 200), (30, 20)], STEEPNESS):
        made = (logistic(shape, steepness, seed) for seed in range(3))
        tables = [held_out(methods(5), each.truth, ~each.observed.ravel(), 16) for each in made]
        columns["{} x {}".format(*shape), steepness] = sum(table["rmse"] for table in tables) / 3
    return pd.DataFrame(columns)


def iterations():
    """The supplement's figure 1: MMC-c's RMSE on the hidden cells, by iteration."""
    columns = {}
    for steepness in STEEPNESS:
        made = logistic((300, 200), steepness, 0)
        fit = MMC(5, penalty=0, tol=0, max_iter=100, random_seed=0)
        columns[steepness] = fit.fit(made.train, monitor=made.test).history_["monitor_rmse"]
    return pd.DataFrame(columns).loc[[1, 2, 5, 10, 20, 50, 100]]


def one_step():
    """Theorem 1: MMC-1's mean squared error against the number of cells drawn with replacement."""
    truth, rng = logistic((300, 200), 1, 0).truth, np.random.default_rng(0)
    whole, estimator = plr.Observations.from_matrix(truth), MMC(5, method="one-step", random_seed=0)

    def error(data):
        return plr.diagnostics.score(replace(estimator).fit(data), whole)["rmse"] ** 2

    errors = {
        size: np.mean([error(whole.subset(rng.integers(truth.size, size=size))) for _ in range(5)])
        for size in 5000 * 2 ** np.arange(7)
    }
    table = pd.DataFrame({"mse": errors | {"each cell once": error(whole)}})
    return table.assign(excess=table["mse"] - table["mse"].iloc[-1])


def real():
    """Real data, a fifth of the values held out (65% for the cameraman), every rank chosen."""
    tables = {}
    for name in arguments.sets:
        if name == "cameraman":
            from skimage.data import camera

            data, share = plr.Observations.from_matrix(camera() / 255), 0.65
        else:
            data, share = datasets.load(arguments.data, name), 0.2
        test = np.random.default_rng(0).permutation(len(data))[: int(share * len(data))]
        tables[name] = held_out(methods(), data, test, 64 if name == "cameraman" else 16)
    return pd.concat(tables)[["rmse", "rank", "converged"]]


PARTS = {"synthetic": synthetic, "iterations": iterations, "one-step": one_step, "real": real}

if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    sets = ["jester", "ml-100k", "cameraman"]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--methods", nargs="+", choices=methods(), default=list(methods()))
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    for part in arguments.parts:
        print(PARTS[part].__doc__, PARTS[part]().round(5).to_string(), sep="\n", flush=True)
