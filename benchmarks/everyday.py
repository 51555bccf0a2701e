"""New rows and bulk prediction."""

import time
import warnings

import datasets
import numpy as np
import pandas as pd

import pymc_lowrank as plr


def complete(data, seed=1, **options):
    return plr.complete(data, random_seed=seed, progressbar=False, **options)


def take(data, axis, picked):
    """Keep some rows or columns, dropping the others' labels too."""
    data = data if axis == "row" else data.transpose()
    cells, places = picked[data.rows], np.cumsum(picked) - 1
    rows, cols, values = places[data.rows[cells]], data.cols[cells], data.values[cells]
    part = plr.Observations(rows, cols, values, data.row_labels[picked], data.col_labels)
    return part if axis == "row" else part.transpose()


def fold_in(args, options):
    """Hold each share of users or films out of the fit in turn, then fold them in."""
    train, test = datasets.split(args.data, "ml-100k")
    options = options | {"tune": 150, "draws": 150, "sweeps": 1}
    scores = [plr.diagnostics.score(complete(train, **options), test).rename("refit")]
    for axis in args.axes:
        size = train.shape[axis == "col"]
        folds, parts, counts = np.random.default_rng(0).permutation(size) % args.folds, [], []
        for fold in range(args.folds):
            fit = complete(take(train, axis, folds != fold), **options)
            held = take(test, axis, folds == fold)
            new = fit.fold_in(take(train, axis, folds == fold), axis)
            parts.append(plr.diagnostics.score(new, held))
            counts.append(len(held))
            print(f"new {axis}s, fold {fold}: RMSE {parts[-1]['rmse']:.4f}", flush=True)
        table = pd.DataFrame(parts).eval("rmse = rmse ** 2")
        pooled = pd.Series(np.average(table, 0, counts), table.columns, name=f"new {axis}s")
        pooled["rmse"] **= 0.5
        scores.append(pooled)
    table = pd.DataFrame(scores)[["rmse", "log_density", "coverage"]]
    print(table.assign(against_refit=table["rmse"] / table["rmse"]["refit"]).round(4))


def seconds(call, *arguments, **keywords):
    start = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - start


def kept_fit(args, name, options):
    """Fit a training set, or read the fit back from the `--fits` folder."""
    path = args.fits and args.fits / f"{name}-{args.model}-{args.likelihood}.nc"
    if path and path.exists():
        return plr.load(path)
    # The default number of draws, which is what the timings depend on, made close together.
    fit = complete(datasets.split(args.data, name)[0], tune=60, sweeps=1, **options)
    if path:
        fit.save(path)
    return fit


def timings(args, options):
    """Time each call once its kernels are compiled."""
    fit = kept_fit(args, "ml-100k", options)
    users = fit.observations.to_frame().set_index("col").groupby("row")["value"]
    films = fit.observations.col_labels[:10]
    calls = {
        "fold in a user": fit.fold_in,
        "and predict 10 films": lambda ratings: fit.fold_in(ratings).predict("value", films),
    }
    print(fit)
    for name, call in calls.items():
        times = [seconds(call, ratings) for _, ratings in list(users)[:: args.every]]
        median, most = 1e3 * np.quantile(times[1:], [0.5, 0.9])
        print(f"{name}: median {median:.1f} ms, 90% within {most:.1f} ms")

    fit = kept_fit(args, "ml-1m", options)
    rng, users = np.random.default_rng(0), fit.observations.row_labels
    rows, cols = (rng.choice(labels, 10**6) for labels in (users, fit.observations.col_labels))
    fit.predict(rows[:9], cols[:9]), fit.top_n(10, users[:9])
    print(fit)
    print(f"top 10 for every user: {seconds(fit.top_n, 10):.2f} s")
    print(f"by a quantile, 100 users: {seconds(fit.top_n, 10, users[:100], quantile=0.1):.2f} s")
    print(f"a million cells with intervals: {seconds(fit.predict, rows, cols):.2f} s")
    print(f"impute: {seconds(fit.impute):.2f} s")
    print(f"5 imputations: {seconds(fit.imputations, 5):.2f} s")


if __name__ == "__main__":
    parts = {"fold-in": fold_in, "timings": timings}
    parser = datasets.parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--likelihood", default="normal")
    parser.add_argument("--axes", nargs="+", default=["row", "col"])
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--every", type=int, default=10, help="time every this many users")
    parser.add_argument("--fits", type=datasets.Path, help="a folder to keep the timed fits in")
    args = parser.parse_args()
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    parts[args.part](args, {"model": args.model, "likelihood": args.likelihood})
