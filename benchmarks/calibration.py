"""Simulation-based calibration of the adaptive model, with its default priors and normal noise.

Draw all variables and the data from the model, fit from the step's own start, and rank the truth
among the draws. If the chains reach the posterior, each quantity's ranks are uniform.
"""

import argparse

import numpy as np
import pymc as pm
from scipy import stats

import pymc_lowrank as plr
from pymc_lowrank.graphs.evaluation import Formula, start_point

SHAPE, RANK, DRAWS, BINS = (12, 10), 3, 19, 10


def quantities(values, data):
    product = values["U"].T * values["d"] @ values["V"]
    z = product + values["row_offset"][:, None] + values["col_offset"]
    spectrum = np.linalg.svd(product, compute_uv=False)
    cells = {"observed cell": z[data.rows[0], data.cols[0]], "missing cell": z[-1, -1]}
    spread = {"first singular value": spectrum[0], "last singular value": spectrum[RANK - 1]}
    return {name: values[name] for name in ("sigma", "a", "b", "row_offset_sd")} | cells | spread


def ranks(simulations, thinning, seed):
    matrix = plr.synthetic.low_rank(*SHAPE, 1, missing=0.3, random_seed=0).matrix
    matrix[-1, -1] = np.nan
    data = plr.Observations.from_matrix(matrix)
    model = plr.models.adaptive_spectral(data, RANK, likelihood="normal", noise="col")
    names, start = [variable.name for variable in model.free_RVs], start_point(model)
    read = Formula(model.replace_rvs_by_values(model.free_RVs))
    truths = pm.draw(
        [*model.free_RVs, model["x"]], simulations, random_seed=seed, mode="FAST_COMPILE"
    )
    step, rng = plr.inference.LowRankGibbs(model=model), np.random.default_rng(seed + 1)
    for *truth, x in zip(*truths, strict=True):
        # Only the data changes: a new model would scale its priors to it.
        step._sweep.likelihood.observe(x)
        step.sweeps = 100
        step.setup_chain(rng, 1, DRAWS)
        point, draws = step.step(start)[0], []
        step.stop_tuning()
        step.sweeps = thinning
        for _ in range(DRAWS):
            point = step.step(point)[0]
            draws.append(quantities(dict(zip(names, read(point), strict=True)), data))
        true = quantities(dict(zip(names, truth, strict=True)), data)
        yield {name: sum(draw[name] < value for draw in draws) for name, value in true.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=300)
    parser.add_argument("--thinning", type=int, default=21)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    found = list(ranks(args.simulations, args.thinning, args.seed))
    for quantity in found[0]:
        counts = np.bincount([rank[quantity] * BINS // (DRAWS + 1) for rank in found], None, BINS)
        print(f"{quantity:22}{counts}  chi-squared p = {stats.chisquare(counts).pvalue:.3f}")
