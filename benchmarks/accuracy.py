"""Held-out accuracy of `complete()` with no options, and of SMURFF tuned for each data set.

SMURFF's noise and rank are chosen on a tenth of the training set. Where RMSE and log density
prefer different settings, both are run, so that it is at its best on each. The search uses short
runs, whose Monte Carlo error would count against the higher ranks, so its scores are extrapolated
to a long run.
"""

import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from multiprocessing import get_context

import datasets
import numpy as np

import pymc_lowrank as plr

RANKS = (16, 32, 64)
# Multiples of the precision that SMURFF's adaptive noise settles on, which is too high if anything.
PRECISION_FACTORS = (0.87, 0.75, 0.62, 0.5, 0.35, 0.2)
PERCENTILES = np.arange(1, 100) / 100
LARGE = 400_000  # cells; larger sets get shorter runs


def losses(draws, values, part=slice(None)):
    draws = replace(draws, means=draws.means[part], noise_sd=draws.noise_sd[part])
    return np.array([draws.running_rmse(values)[-1], -draws.log_density(values)])


def long_run_losses(draws, values):
    """Remove the error that falls as 1 / draws, by the jackknife on two halves."""
    half = len(draws.means) // 2
    halves = losses(draws, values, slice(half)) + losses(draws, values, slice(half, None))
    return 2 * losses(draws, values) - halves / 2


def descend(candidates, loss):
    """Go along the candidates until the loss stops falling."""
    return next((a for a, b in pairwise(candidates) if loss(b) >= loss(a)), candidates[-1])


def tuned_smurff(folder, name):
    import peers

    train, test = datasets.split(folder, name)
    inner, validation = train.split(0.1, random_seed=1)
    scale = train.values.std()
    search, final = ((20, 20), (60, 200)) if len(train) > LARGE else ((50, 50), (200, 400))

    @cache
    def run(rank, precision, on_test=False):
        known, held = (train, test) if on_test else (inner, validation)
        burnin, draws = final if on_test else search
        result = peers.smurff_draws(
            known, held, rank, precision, burnin=burnin, draws=draws, scale=scale
        )
        loss = (losses if on_test else long_run_losses)(result, held.values)
        scores = {"rmse": loss[0], "log_density": -loss[1], "sweeps": burnin + draws}
        settings = {"rank": rank, "precision": precision}
        report(name, "smurff, test" if on_test else "smurff, validation", settings | scores)
        return loss, result.noise_sd.mean()

    adapted = (scale / run(RANKS[0], None)[1]) ** 2
    noises = [round(factor * adapted, 2) for factor in PRECISION_FACTORS]

    def best(which):
        def loss(rank, noise):
            return run(rank, noise)[0][which]

        fixed = descend(noises, partial(loss, RANKS[0]))
        noise = min((None, fixed), key=partial(loss, RANKS[0]))
        return descend(RANKS, partial(loss, noise=noise)), noise

    for rank, noise in dict.fromkeys([best(0), best(1)]):
        run(rank, noise, on_test=True)


def binned_log_score(fit, train, test):
    """Score the chance of each value's bin, so that all likelihoods are on one support.

    The bins are the levels, or else cut at the hundredths of the training values' distribution.
    """
    levels = np.unique(train.values)
    cuts = (levels[1:] + levels[:-1]) / 2
    cuts = np.unique(
        cuts[cuts.searchsorted(np.quantile(train.values, PERCENTILES)).clip(max=len(cuts) - 1)]
    )
    edges, bins = np.r_[-np.inf, cuts, np.inf], cuts.searchsorted(test.values)
    # A rounded value's cdf steps at that value, so each edge is moved down to the level below it.
    support = fit.posterior.treatment.quantities[0].support
    if support.levels or support.step:
        edges = np.r_[-np.inf, levels[levels.searchsorted(cuts) - 1], np.inf]

    def chance(at, cells):
        low, high = edges[bins[cells]], edges[bins[cells] + 1]
        below = [at.cdf(np.where(np.isinf(x), levels[0], x)).mean(axis=1) for x in (low, high)]
        return np.where(np.isinf(high), 1, below[1]) - np.where(np.isinf(low), 0, below[0])

    return np.log(fit.posterior.map(chance, test.rows, test.cols).clip(1e-12)).mean()


def no_options(folder, name, **options):
    train, test = datasets.split(folder, name)
    start = time.perf_counter()
    fit = plr.complete(train, random_seed=1, progressbar=False, **options)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    summary = fit.summary()
    scores = plr.diagnostics.score(fit, test, prob=0.9)
    extras = {"rank": fit.rank, "max_rhat": summary.max_rhat, "min_ess": summary.min_ess}
    extras |= {"truncation": fit.posterior.truncation, "draws": fit.posterior.draws}
    extras |= {key: fit.idata["posterior"].attrs[key] for key in ("tuning_steps", "sweeps")}
    extras["binned_log_score"] = binned_log_score(fit, train, test)
    method = f"complete ({fit.options['model']}, {fit.options['likelihood']}), test"
    report(name, method, {**scores, **extras, "seconds": seconds, "peak_gb": peak})


def report(name, method, scores):
    rounded = {key: value and float(np.round(value, 4)) for key, value in scores.items()}
    print(json.dumps({"data": name, "method": method, **rounded}), flush=True)


METHODS = {
    "complete": no_options,
    "normal": partial(no_options, likelihood="normal"),
    "smurff": tuned_smurff,
}

if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=datasets.NAMES)
    arguments = parser.parse_args()
    for method in arguments.methods:
        for name in arguments.sets:
            # A process each, so that the peak memory is that of one fit.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(METHODS[method], arguments.data, name).result()
