"""Held-out RMSE on the MovieLens splits for which there are published figures."""

import time
import warnings

import datasets
import numpy as np
import pymc as pm

import pymc_lowrank as plr

# The GASR paper's run: its model at rank 30, one chain, and 100 sweeps in all.
PAPER = {"model": "adaptive", "max_rank": 30, "offsets": False, "standardize": False}
PAPER |= {"noise": "shared", "chains": 1, "tune": 20, "draws": 80, "sweeps": 1}
MASK = {"model": "bpmf", "noise": "both", "mask_features": True}
RUNS = {
    "paper-plain": ("ml-1m-authors", None),
    "paper": ("ml-1m-authors", PAPER | {"scheme": "elementwise", "hyperparameters": "mcem"}),
    "paper-blocked": ("ml-1m-authors", PAPER | {"hyperparameters": "mcem"}),
    "bpmf": ("ml-1m-authors", {"model": "bpmf", "max_rank": 30, "noise": "shared"}),
    "mask-1m": ("ml-1m", MASK),
    "mask-100k": ("ml-100k", MASK),
}


def without_shortcuts(train):
    """Run the paper's sampler from a random point, which turns off our aids to tuning."""
    rng, (m, n) = np.random.default_rng(1), train.shape
    with plr.models.adaptive_spectral(train, 30, offsets=False, standardize=False):
        start = {
            "U": rng.normal(0, 0.9 / m**0.5, (30, m)),
            "V": rng.normal(0, 0.9 / n**0.5, (30, n)),
        }
        step = plr.inference.LowRankGibbs(scheme="elementwise", hyperparameters="mcem")
        idata = pm.sample(
            1, tune=100, chains=1, step=step, initvals=start, discard_tuned_samples=False,
            random_seed=1, quiet=True, progressbar=False, compute_convergence_checks=False,
        )  # fmt: skip
    idata["posterior"] = idata["warmup_posterior"].isel(draw=slice(PAPER["tune"], None))
    return plr.Fit(idata)


if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    for run in args.runs:
        name, options = RUNS[run]
        train, test = datasets.split(args.data, name)
        start = time.perf_counter()
        if options is None:
            fit = without_shortcuts(train)
        else:
            fit = plr.complete(train, random_seed=1, progressbar=False, **options)
        seconds, scores = time.perf_counter() - start, plr.diagnostics.score(fit, test)
        print(f"{run} on {name}: RMSE {scores['rmse']:.4f} in {seconds:.0f} s", flush=True)
