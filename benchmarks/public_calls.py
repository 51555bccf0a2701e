"""Time every public call, with the memory that it adds, on three sizes of synthetic ratings.

Each size runs in a process of its own with empty caches, so a first call includes any compiling
that no earlier call has done. Needs Linux, to reset the peak memory.
"""

import argparse
import io
import logging
import os
import re
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

# Rows, columns and observations.
SIZES = {"tiny": (35, 16, 400), "typical": (1_800, 700, 75_000), "large": (14_000, 2_200, 850_000)}


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def time_one(call):
    Path("/proc/self/clear_refs").write_text("5")
    before, start = megabytes("VmRSS"), time.perf_counter()
    result = call()
    return result, time.perf_counter() - start, megabytes("VmHWM") - before


def draw(plot, *arguments):
    import matplotlib.pyplot as plt

    plot(*arguments)
    plt.savefig(io.BytesIO())
    plt.close("all")


def calls(size, folder):
    """Yield each call's name and function. The function's result is sent back."""
    plr = yield "import pymc_lowrank", partial(__import__, "pymc_lowrank")
    import numpy as np
    import pymc as pm

    from pymc_lowrank import baselines, diagnostics
    from pymc_lowrank.sklearn import LowRankImputer

    m, n, count = SIZES[size]
    made = yield (
        "synthetic.power_law",
        partial(plr.synthetic.power_law, m, n, count, 6, random_seed=11),
    )
    long = made.to_frame().assign(value=np.clip(np.round(3 + made.values), 1, 5))
    read = partial(plr.Observations.from_long, long, "row", "col", "value")
    data = yield "Observations.from_long", read
    train, test = yield "Observations.split", partial(data.split, 0.1, random_seed=1)
    wide = yield "Observations.fill", partial(train.fill, np.full(train.shape, np.nan))
    yield "Observations.from_matrix", partial(plr.Observations.from_matrix, wide)
    for builder in plr.models.BUILDERS.values():
        yield f"models.{builder.__name__}", partial(builder, train)

    quiet = {"random_seed": 1, "progressbar": False}
    fit = yield "complete", partial(plr.complete, train, likelihood="normal", **quiet)
    sample = partial(pm.sample, 20, tune=20, chains=2, compute_convergence_checks=False, **quiet)
    yield "pm.sample, 40 sweeps", partial(sample, model=fit.model)
    cells = test.cell_labels
    yield "Fit.predict, held-out cells", partial(fit.predict, *cells)
    yield "Fit.impute", fit.impute
    yield "Fit.imputations, 2", partial(fit.imputations, 2)
    yield "Fit.top_n", fit.top_n
    yield "Fit.top_n by quantile, 20 rows", partial(fit.top_n, 10, wide.index[:20], quantile=0.1)
    new = wide[:20].rename(index=str)
    yield "Fit.fold_in, 20 rows", partial(fit.fold_in, new)
    yield "Fit.impute_new, 20 rows", partial(fit.impute_new, new)
    yield "Fit.summary", fit.summary
    yield "Fit.extend, 10 draws", partial(fit.extend, 10, progressbar=False)
    yield "Fit.save", partial(fit.save, folder / "fit.nc")
    yield "load", partial(plr.load, folder / "fit.nc")

    on_fit = ["rank", "singular_values", "invariants", "gram", "aligned_factors", "log_likelihood"]
    for name in [*on_fit, "loo"]:
        yield f"diagnostics.{name}", partial(getattr(diagnostics, name), fit)
    truth = np.eye(train.shape[0], 3), np.eye(train.shape[1], 3)
    yield "diagnostics.subspace_angles", partial(diagnostics.subspace_angles, fit, truth)
    for name in "score", "score_cells":
        yield f"diagnostics.{name}", partial(getattr(diagnostics, name), fit, test)
    for name in "plot_rank", "plot_spectrum", "plot_gram", "plot_completion":
        yield f"diagnostics.{name}", partial(draw, getattr(diagnostics, name), fit)
    yield "diagnostics.plot_calibration", partial(draw, diagnostics.plot_calibration, fit, test)
    del fit

    short = partial(plr.complete, train, max_rank=8, tune=20, draws=20, **quiet)
    fit = yield "complete, short, MCEM", partial(short, hyperparameters="mcem")
    yield "diagnostics.plot_mcem", partial(draw, diagnostics.plot_mcem, fit)
    fit = yield "complete, short, ordinal", partial(short, likelihood="ordinal")
    yield "Fit.probabilities, held-out cells", partial(fit.probabilities, *cells)
    fit = yield "complete, short, monotone", partial(short, likelihood="monotone")
    yield "Fit.link", fit.link
    methods = {"adaptive": "adaptive", "bpmf": "bpmf"}
    grid = partial(plr.compare, methods, train, folds=2, max_rank=8, tune=20, draws=20, **quiet)
    table = yield "compare, short, 2 models x 2 folds", grid
    yield "comparison.plot", partial(draw, plr.comparison.plot, table)
    imputer = LowRankImputer(max_rank=8, tune=20, draws=20, random_state=1)
    yield "LowRankImputer.fit, short", partial(imputer.fit, wide.to_numpy())
    yield "LowRankImputer.transform, 20 rows", partial(imputer.transform, new.to_numpy())

    yield "baselines.lpav", partial(baselines.lpav, made.values, data.values)
    for name in "SoftImpute", "HASI", "RelaxedMAP", "M3F", "MMC":
        baseline = getattr(baselines, name)(random_seed=1)
        yield f"baselines.{name}.fit", partial(baseline.fit, train)
    yield "Baseline.predict, held-out cells", partial(baseline.predict, *cells)
    yield "Baseline.impute", baseline.impute


def measure(size, skip):
    """Return each call's first time, second time and added memory, as text."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    lines, result = {}, None
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(NUMBA_CACHE_DIR=folder, PYTENSOR_FLAGS=f"base_compiledir={folder}")
        todo = calls(size, Path(folder))
        while True:
            try:
                name, call = todo.send(result)
            except StopIteration:
                return lines
            if skip and re.search(skip, name):
                continue
            result, first, peak = time_one(call)
            text = f"{first:.2f}"
            if not name.startswith("import"):
                text += f" / {time_one(call)[1]:.2f}"
            lines[name] = f"{text} | {peak:,.0f}"
            print(size, name, lines[name], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--skip", help="leave out the calls whose names match this pattern")
    arguments = parser.parse_args()
    os.environ["MPLBACKEND"] = "Agg"
    columns = {}
    for size in arguments.sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            columns[size] = process.submit(measure, size, arguments.skip).result()
    print("\n| call |", *(f"{size}, s | MB |" for size in columns))
    print("| --- " * (1 + 2 * len(columns)) + "|")
    for name in columns[arguments.sizes[0]]:
        print(f"| {name} |", *(f"{column[name]} |" for column in columns.values()))
