"""Time a sweep, and find the peak memory, on synthetic data of growing size and of odd shapes.

Each case runs `complete()` at rank 32, briefly, in a process of its own.
The peak memory includes making the data, and predicting one observed cell in a hundred.
"""

import argparse
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from unittest import mock

import numpy as np
import pandas as pd

import pymc_lowrank as plr
from pymc_lowrank.inference.chains import Chains
from pymc_lowrank.runs.cost import sweep_seconds

# Rows, columns and observations. The first three keep the cells in a row at about 200.
CASES = {
    "1M": (4_800, 1_800, 1_000_000),
    "10M": (48_000, 5_700, 10_000_000),
    "100M": (480_000, 18_000, 100_000_000),
    "tall": (1_000_000, 20, 10_000_000),
    "wide": (20, 1_000_000, 10_000_000),
    "dense": (3_300, 3_200, None),
}
# Tables of mixed columns, a fifth missing. Each pair is a size and ten times that.
MIXED = {
    "mixed-10k": (10_000, 100),
    "mixed-100k": (100_000, 100),
    "mixed-300": (2_000, 300),
    "mixed-3000": (2_000, 3_000),
}


def mixed_table(m, n):
    """Make columns that are in turn skewed, whole, binary, ordered, normal and of three classes."""
    rng = np.random.default_rng(1)
    factors = rng.standard_normal((m, 10)) / 10**0.5

    def hidden(*levels):
        return factors @ rng.standard_normal((10, *levels)) + rng.normal(0, 0.5, (m, *levels))

    makers = [
        lambda: np.exp(hidden()),
        lambda: rng.poisson(np.exp(3 + hidden() / 2)),
        lambda: pd.array(hidden() > 0.5, "boolean"),
        lambda: pd.cut(hidden(), [-np.inf, -1, 0, 1, np.inf], labels=[*"abcd"]),
        lambda: 50 + 10 * hidden(),
        lambda: pd.Categorical.from_codes(hidden(3).argmax(axis=1), [*"xyz"]),
    ]
    table = pd.DataFrame({f"v{j}": makers[j % len(makers)]() for j in range(n)})
    return table.mask(rng.random((m, n)) < 0.2)


def make(name):
    if name in MIXED:
        return plr.Observations.from_matrix(mixed_table(*MIXED[name]))
    m, n, size = CASES[name]
    if size:
        return plr.synthetic.power_law(m, n, size, rank=10, random_seed=1)
    return plr.synthetic.low_rank(m, n, 10, missing=0.05, random_seed=1).train


def measure(name, model, chains, draws, scratch):
    data = make(name)
    (m, n), model = data.shape, model or ("auto" if name in MIXED else "adaptive")
    rounds, untimed = [], Chains.rounds

    def timed_rounds(*arguments):
        with closing(untimed(*arguments)) as each:
            while True:
                start = time.perf_counter()
                next(each)
                rounds.append(time.perf_counter() - start)
                yield

    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    lengths = {"tune": 3 if len(data) > 2e6 else 9, "draws": draws, "sweeps": 1, "scratch": scratch}
    lengths |= {} if name in MIXED else {"likelihood": "normal"}
    start = time.perf_counter()
    with mock.patch.object(Chains, "rounds", timed_rounds):
        fit = plr.complete(
            data, model, max_rank=32, chains=chains, random_seed=1, progressbar=False, **lengths
        )
    rest = time.perf_counter() - start - sum(rounds[1:])
    sweep = np.median(rounds[1 : lengths["tune"]])  # The first round of each phase is made in turn.
    fit.predict(data.row_labels[data.rows[::100]], data.col_labels[data.cols[::100]])
    has_masks = bool(fit.options.get("mask_features"))
    planned = sweep_seconds(fit.model, fit.posterior.matrix, fit.posterior.truncation, has_masks)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"| {name} | {m:,} x {n:,} | {len(data):,} | {sweep:.3f} | {1e9 * sweep / len(data):.0f} "
        f"| {planned:.3f} | {rest:.1f} | {peak:.2f} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES | MIXED, default=[*CASES, *MIXED])
    parser.add_argument("--model", help="by default adaptive, or for mixed columns auto")
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--scratch", help="keep the draws on disk under this folder")
    arguments = parser.parse_args()
    settings = arguments.model, arguments.chains, arguments.draws, arguments.scratch
    print("| case | shape | cells | sweep, s | ns a cell | predicted, s | the rest, s | peak, GB |")
    print("| --- " * 8 + "|")
    for name in arguments.cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(measure, name, *settings).result()
