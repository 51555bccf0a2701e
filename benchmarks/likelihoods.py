"""Each likelihood on synthetic data that calls for it. Errors are against the noiseless truth."""

import argparse
import warnings

import numpy as np
import pandas as pd

import pymc_lowrank as plr


def complete(table, seed, **options):
    # A fixed length and truncation, so that the misspecified fits do not run on and on.
    options = {"likelihood": "normal", "noise": "col"} | options
    options |= {"max_rank": 12, "tune": 300, "draws": 300, "sweeps": 1}
    return plr.complete(table, random_seed=seed, progressbar=False, **options)


def error(made, fit):
    return np.sqrt(np.mean((fit.impute() - made.truth)[~made.observed] ** 2))


def cover(made, fit):
    """Return the share of hidden values, uncapped and without outliers, in the 90% intervals."""
    if not isinstance(fit, plr.Fit):
        return np.nan
    test = made.test
    cells = fit.predict(test.rows, test.cols)
    return np.mean((cells["lower"] <= test.values) & (test.values <= cells["upper"]))


def monotone(seed):
    """300 x 200, rank 5, 35% observed, through a logistic link. MMC-c is told the rank."""
    for steepness in 10, 40:
        made = plr.synthetic.low_rank(
            300, 200, 5, noise=0.05, missing=0.65, steepness=steepness, random_seed=seed
        )
        fits = {
            "MMC-c": plr.baselines.MMC(rank=5, random_seed=seed).fit(made.matrix),
            "normal": complete(made.matrix, seed),
            "monotone": complete(made.matrix, seed, likelihood="monotone"),
        }
        for name, fit in fits.items():
            yield f"c = {steepness}", name, made, fit


def censored(seed):
    """300 x 200, rank 5, noise 0.5, half observed, the top third capped."""
    made = plr.synthetic.low_rank(300, 200, 5, noise=0.5, random_seed=seed)
    cap = np.quantile(made.noisy, 2 / 3)
    capped = np.minimum(made.matrix, cap)
    yield "capped", "normal", made, complete(capped, seed)
    yield "capped", "censored", made, complete(capped, seed, upper=cap)


def student_t(seed):
    """The same matrix, with 5% of the values moved by 5 to 10 times the data's sd."""
    made = plr.synthetic.low_rank(300, 200, 5, noise=0.5, random_seed=seed)
    rng, shape = np.random.default_rng([1, seed]), made.truth.shape
    jumps = rng.choice([-1, 1], shape) * rng.uniform(5, 10, shape) * made.noisy.std()
    spoilt = made.matrix + jumps * (rng.random(shape) < 0.05)
    yield "clean", "normal", made, complete(made.matrix, seed)
    yield "outliers", "normal", made, complete(spoilt, seed)
    yield "outliers", "student_t", made, complete(spoilt, seed, likelihood="student_t")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (monotone, censored, student_t)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    for part in args.parts:
        lines = [
            {"data": data, "method": method, "rmse": error(made, fit), "coverage": cover(made, fit)}
            for seed in range(args.seeds)
            for data, method, made, fit in parts[part](seed)
        ]
        by_method = pd.DataFrame(lines).groupby(["data", "method"], sort=False)
        table = by_method.agg({"rmse": ["mean", "min", "max"], "coverage": "mean"})
        print(parts[part].__doc__, table.round(4), sep="\n", end="\n\n", flush=True)
