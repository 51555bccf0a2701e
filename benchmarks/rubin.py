"""The coverage of Rubin's rules, on simulated tables of skewed and binary values missing at random.

The tables do not come from the model: they have Gamma and logistic noise.
"""

import argparse
import logging
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import pymc_lowrank as plr

ROWS, SLOPE = 300, 0.8
# The only options shorten the run.
RUN = {"chains": 1, "cores": 1, "tune": 200, "draws": 20, "sweeps": 15, "progressbar": False}


def simulate(rng, rows):
    first, second = rng.standard_normal((2, rows))
    marker = np.exp(0.8 * first + 0.5 * second + 0.5 * rng.standard_normal(rows))
    table = {
        "age": 50 + 10 * first + 6 * rng.standard_normal(rows),
        "marker": marker,
        "cost": 100 * rng.gamma(2, np.exp(0.5 * second)),
        "smoker": rng.random(rows) < expit(first - second - 1),
        "ill": rng.random(rows) < expit(SLOPE * np.log(marker) - 0.5),
    }
    return pd.DataFrame(table, dtype=float)


def analyse(table):
    """Return each estimate and its variance. The marker's true median is 1."""
    shares = {"proportion": table["smoker"], "median split": table["marker"] > 1}
    found = {name: (x.mean(), x.astype(float).sem() ** 2) for name, x in shares.items()}
    logistic = sm.Logit(table["ill"], sm.add_constant(np.log(table["marker"]))).fit(disp=False)
    found["logistic slope"] = logistic.params["marker"], logistic.bse["marker"] ** 2
    return pd.DataFrame(found, ["estimate", "variance"]).T


def intervals(seed):
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    logging.disable(logging.INFO)
    rng = np.random.default_rng(seed)
    whole = simulate(rng, ROWS)
    # Age is always seen, and the older people's other values are missing more often.
    hidden = rng.random(whole.shape) < np.where(whole[["age"]] > 50, 0.45, 0.15)
    holed = whole.mask(hidden & (whole.columns != "age"))
    fit = plr.complete(holed, random_seed=seed, **RUN)
    methods = {
        "nothing missing": [whole] * 2,
        "complete rows": [holed.dropna()] * 2,
        "posterior means": [fit.impute()] * 2,
        "20 imputations": fit.imputations(20, random_seed=rng),
    }
    pooled = {}
    for method, tables in methods.items():
        found = [analyse(table) for table in tables]
        parts = ([each[name] for each in found] for name in ("estimate", "variance"))
        pooled[method] = plr.pool(*parts, df=len(tables[0]) - 2)
    return pd.concat(pooled, names=["method", "quantity"]).reset_index()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=200)
    with ProcessPoolExecutor() as pool:
        lines = pd.concat(pool.map(intervals, range(parser.parse_args().simulations)))
    proportion = simulate(np.random.default_rng(0), 4_000_000)["smoker"].mean()
    truths = {"proportion": proportion, "median split": 0.5, "logistic slope": SLOPE}
    truth = lines["quantity"].map(truths)
    lines["coverage"] = truth.between(lines["lower"], lines["upper"])
    lines["bias"], lines["width"] = lines["estimate"] - truth, lines["upper"] - lines["lower"]
    by_method = lines.groupby(["quantity", "method"], sort=False)
    print(by_method[["coverage", "bias", "width"]].mean().round(3).to_string())
