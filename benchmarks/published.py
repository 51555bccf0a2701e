"""Held-out RMSE on the GASR authors' own test set of MovieLens-1M."""

import warnings

import datasets
import numpy as np
import pymc as pm

import pymc_lowrank as plr

# The GASR paper's run: its model at rank 30, one chain, and 100 sweeps in all.
PAPER = {"model": "adaptive", "max_rank": 30, "defaults": "paper"}
PAPER |= {"noise": "shared", "chains": 1, "tune": 20, "draws": 80, "sweeps": 1}
RUNS = {
    "paper-plain": None,
    "paper": PAPER | {"scheme": "elementwise", "hyperparameters": "mcem"},
    "paper-blocked": PAPER | {"hyperparameters": "mcem"},
    "bpmf": {"model": "bpmf", "max_rank": 30, "likelihood": "normal", "noise": "shared"},
    "bpmf-noise": {"model": "bpmf", "max_rank": 30, "likelihood": "normal"},
}


def without_shortcuts(train):
    """Run the paper's sampler from a random point, which turns off our aids to tuning."""
    rng, (m, n) = np.random.default_rng(1), train.shape
    with plr.models.adaptive_spectral(train, 30, defaults="paper"):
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
    train, test = datasets.split(args.data, "ml-1m-authors")
    for run in args.runs:
        if (options := RUNS[run]) is None:
            fit = without_shortcuts(train)
        else:
            fit = plr.complete(train, random_seed=1, progressbar=False, **options)
        print(f"{run}: RMSE {plr.diagnostics.score(fit, test)['rmse']:.4f}", flush=True)
