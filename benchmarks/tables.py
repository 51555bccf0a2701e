"""`complete()` with no options on public tables of mixed columns, beside missForest and gcimpute.

Errors are relative to those of each column's own mean, median, mode or distribution.
"""

import argparse
import time
import warnings

import copula
import numpy as np
import pandas as pd
from mixed_tables import DEVELOPMENT, FRESH, STANDARD, crps, errors, missforest, split

import pymc_lowrank as plr

GROUPS = {"standard": STANDARD, "development": DEVELOPMENT, "fresh": FRESH}
IMPUTATIONS = 20


def medians_of(fit, holed):
    """Complete a table with the median of each number, and the likeliest of each class."""
    table = fit.impute()
    for name, known in holed.items():
        if known.hasnans and pd.api.types.is_numeric_dtype(known):
            rows = known.index[known.isna()]
            table.loc[rows, name] = fit.predict(rows, name, prob=1e-6)["lower"].to_numpy()
    return table


def illegal_values(tables, whole, has_levels):
    """Count drawn values that the whole table, hidden cells included, shows to be impossible."""
    count = 0
    for name, column in whole.items():
        drawn, known = pd.concat([table[name] for table in tables]).dropna(), column.dropna()
        is_legal = drawn.isin(known)
        if not has_levels[name]:
            is_legal = np.isfinite(drawn) & ((drawn >= 0) | (known < 0).any())
            is_legal &= (drawn == drawn.round()) | (known != known.round()).any()
        count += (~is_legal).sum()
    return count


def intervals(fit, holed, truth):
    """Say whether each hidden value of a continuous or integer column is in its 90% interval."""
    names = fit.columns.query("family in ('continuous', 'integer')").index
    size = holed[names].rank(pct=True).mean(axis=1).fillna(0.5).rank(pct=True, method="first")
    for name in names:
        rows = holed.index[holed[name].isna() & truth[name].notna()]
        found, true = fit.predict(rows, name).set_axis(rows), truth.loc[rows, name]
        yield pd.DataFrame(
            {
                "covered": true.between(found["lower"], found["upper"]),
                "row's size": np.ceil(5 * size[rows]),
                "cell's predicted size": np.ceil(5 * found["mean"].rank(pct=True)),
            }
        )


def ours(holed, truth, model):
    start = time.perf_counter()
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = plr.complete(holed, model, random_seed=1, progressbar=False)
    line = {"seconds": time.perf_counter() - start, "converged": fit.summary().converged}
    for warning in caught:
        if warning.category is plr.DataWarning:
            print("DataWarning:", warning.message)
    means, drawn = fit.impute(), fit.imputations(IMPUTATIONS, random_seed=1)
    line |= errors(holed, truth, means, medians_of(fit, holed))
    rows, cols = np.nonzero(holed.isna())
    sampled = fit.sample(holed.index[rows], holed.columns[cols], IMPUTATIONS, random_seed=1)
    stacked = {name: part.to_numpy().ravel() for name, part in sampled.T.groupby("col")}
    both = [*drawn, pd.DataFrame({k: pd.Series(v) for k, v in stacked.items()}).infer_objects()]
    described = fit.columns
    line["illegal"] = illegal_values(both, truth, described["levels"].notna())
    for name, own in described.dropna(subset="lower").iterrows():
        line["illegal"] += (~means[name][holed[name].isna()].between(own.lower, own.upper)).sum()
    cells = pd.concat(intervals(fit, holed, truth))
    return line | {"crps": crps(holed, truth, drawn), "coverage": cells["covered"].mean()}, cells


def compare(names, args):
    lines, cells = {}, []
    for name in names:
        holed, truth = split(name, args.validation)
        lines["complete", name], own = ours(holed, truth, args.model)
        cells.append(own)
        if args.rscript:
            filled, seconds = missforest(holed, args.rscript)
            lines["missForest", name] = errors(holed, truth, filled, filled) | {"seconds": seconds}
        filled, seconds, drawn = copula.complete(holed, IMPUTATIONS)
        lines["gcimpute", name] = errors(holed, truth, filled, filled) | {"seconds": seconds}
        lines["gcimpute", name]["crps"] = crps(holed, truth, drawn)
        print(name, holed.shape, pd.Series(lines["complete", name], dtype=float).round(3).to_dict())
    table, cells = pd.DataFrame(lines).T.astype(float), pd.concat(cells)
    by_method = table.groupby(level=0, sort=False)
    print(table.sort_index(level=1).round(3).to_string())
    print(by_method.mean().assign(seconds=by_method["seconds"].median()).round(4).to_string())
    print(f"coverage of all {len(cells):,} cells: {cells['covered'].mean():.3f}")
    for size in cells.columns[1:]:
        print(f"by fifths of the {size}:", cells.groupby(size)["covered"].mean().round(3).tolist())


def survey(args):
    """Repeat gcimpute's own example, with its mask and its score."""
    holed, truth = copula.general_social_survey()
    fit = plr.complete(holed, args.model, random_seed=1, progressbar=False)
    filled = {"complete": medians_of(fit, holed), "gcimpute": copula.complete(holed, 0)[0]}
    for method, table in filled.items():
        print(f"GSS, {method}: SMAE {errors(holed, truth, table, table)['mae']:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=[*GROUPS, "gss"])
    parser.add_argument("--rscript", help="the Rscript of an R that has missForest")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--validation", action="store_true", help="leave the test cells unseen")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    plr.complete(split(STANDARD[0])[0], tune=20, draws=20, progressbar=False)  # to compile
    for group in args.groups:
        survey(args) if group == "gss" else compare(GROUPS[group], args)
