"""Whole sweeps through `pm.sample`, side by side with SMURFF and myFM at equal threads.

Each draw is one sweep, and its time includes PyMC's recording of it.
"""

import time
from functools import partial
from itertools import count

import datasets
import numpy as np
import peers
import pymc as pm

import pymc_lowrank as plr

THREADS = (1, 2)
TARGET = 0.835
AS_PEERS = {"likelihood": "normal", "noise": "shared"}


def sample(model, draws, tune=0, threads=1, between=None):
    """Run one chain. Return its trace, the seconds each sweep took, and those spent before them."""
    called = time.perf_counter()
    step = plr.inference.LowRankGibbs(model=model, threads=threads)
    starts, ends, advance = [], [], step.step

    def timed_step(point):
        starts.append(time.perf_counter())
        return advance(point)

    def note(trace, draw):
        ends.append(time.perf_counter())
        if between:
            between(step, len(ends))

    step.step = timed_step
    idata = pm.sample(
        draws, tune=tune, step=step, model=model, chains=1, random_seed=1, callback=note,
        var_names=[variable.name for variable in model.free_RVs], discard_tuned_samples=False,
        compute_convergence_checks=False, quiet=True, progressbar=False,
    )  # fmt: skip
    return idata, np.subtract(ends, starts), starts[0] - called


def sweep_seconds(model, sweeps):
    """Time sweeps on each number of threads in turn, after three to warm up."""

    def switch(step, done):
        step.threads = THREADS[(done - 3) // sweeps % 2]

    seconds = sample(model, 3 + 2 * sweeps, between=switch)[1][3:]
    # The mean, since some updates take their turn in only some sweeps.
    return seconds.reshape(2, sweeps).mean(axis=1)


def in_rounds(timings, rounds):
    """Take each timing's median over rounds of all of them, so that they share any slow spell."""
    found = [[timing() for timing in timings.values()] for _ in range(rounds)]
    return dict(zip(timings, np.median(found, axis=0), strict=True))


def show(seconds, peer=None):
    ratios = "" if peer is None else " (" + " / ".join(f"{r:.1f}x" for r in peer / seconds) + ")"
    return " / ".join(f"{1000 * value:.1f}" for value in seconds) + " ms" + ratios


def smurff_seconds(train, rank, sweeps):
    return [peers.smurff_sweep_seconds(train, rank, threads=t, sweeps=sweeps) for t in THREADS]


def sweeps(args):
    for name in args.sets:
        train = datasets.split(args.data, name)[0]
        for rank in args.ranks:
            repeats = max(1, min(int(5e7 / (len(train) * rank)), 10))
            timings = {"SMURFF": partial(smurff_seconds, train, rank, repeats)}
            for model in ("bpmf", "adaptive"):
                built = plr.models.BUILDERS[model](train, rank, **AS_PEERS)
                timings[model] = partial(sweep_seconds, built, 3 * repeats + 2)
            ours = in_rounds(timings, 5 if rank <= 32 else 3 if rank <= 64 else 1)
            smurff = ours.pop("SMURFF")
            lines = (f"{model} {show(seconds, smurff)}" for model, seconds in ours.items())
            print(f"{name}, rank {rank}: SMURFF {show(smurff)}", *lines, sep="; ", flush=True)


def first_below(predictions, values):
    """Count the sweeps until a mean of the latest draws reaches the target, at the best burn-in."""
    totals = np.cumsum(np.vstack([0 * values, predictions - values]), axis=0, dtype=np.float32)
    for end in count(1):
        if end == len(totals):
            raise RuntimeError(f"The RMSE did not reach {TARGET} in {end - 1} sweeps.")
        for burn_in in range(0, end, max(end // 20, 1)):
            if np.sqrt(np.mean((totals[end] - totals[burn_in]) ** 2)) <= TARGET * (end - burn_in):
                return end


def to_target(args):
    train, test = datasets.split(args.data, "ml-1m")
    for threads in args.threads:
        theirs = peers.smurff_draws(train, test, 32, 1.5, burnin=0, draws=110, threads=threads)
        their_sweeps = first_below(theirs.means, test.values)
        idata, seconds, set_up = sample(
            plr.models.bpmf(train, 32, **AS_PEERS), 1, tune=90, threads=threads
        )
        idata["posterior"] = idata["warmup_posterior"].copy()
        means = plr.Fit(idata).posterior.at(test.rows, test.cols).mean().T
        our_sweeps = first_below(means, test.values)
        peer, ours = theirs.seconds[their_sweeps - 1], seconds[:our_sweeps].sum()
        print(
            f"RMSE {TARGET} on {threads} threads: SMURFF {peer:.1f} s ({their_sweeps} sweeps); "
            f"BPMF {ours:.2f} s ({our_sweeps} sweeps, {peer / ours:.1f}x), set-up {set_up:.1f} s"
        )


def own_prior(args):
    train = datasets.split(args.data, "ml-1m")[0]
    spectra = {
        "built-in": {},
        "a user's Weibull": {
            "d": lambda name, dims, scale: pm.Weibull(name, 0.8, scale, dims=dims)
        },
        "horseshoe": {"d": plr.models.priors.horseshoe},
        "multiplicative gamma": {"d": plr.models.priors.multiplicative_gamma},
    }
    built = {
        name: plr.models.adaptive_spectral(train, 32, priors=p, **AS_PEERS)
        for name, p in spectra.items()
    }
    found = in_rounds({name: partial(sweep_seconds, m, 10) for name, m in built.items()}, 3)
    for name, seconds in found.items():
        print(f"{name}: {show(seconds)}, or {(seconds / found['built-in']).round(2)} of built-in")


def ordinal(args):
    train = datasets.split(args.data, "ml-1m")[0]
    myfm = peers.myfm_ordinal_sweep_seconds(train, 32)
    for name in ("bpmf", "adaptive"):
        seconds = sweep_seconds(
            plr.models.BUILDERS[name](train, 32, likelihood="ordinal", noise="shared"), 4
        )
        print(f"ordinal: myFM, on one thread, {show([myfm])}; {name} {show(seconds, myfm)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sweeps, to_target, own_prior, ordinal)}
    parser = datasets.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", default=["ml-1m", "ml-100k"])
    parser.add_argument("--ranks", nargs="+", type=int, default=[10, 32, 64, 128, 256])
    parser.add_argument("--threads", nargs="+", type=int, default=THREADS, help="for to_target")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
