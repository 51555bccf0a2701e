"""Effective draws per second: the blocked scheme, the element-wise one and NUTS, on one model.

Each runs one chain of the adaptive model on one thread. Tuning and compiling are not counted, and
NUTS starts from the blocked chain's last draw, which spares it most of its warm-up. Its
trajectories are capped at 127 steps.
"""

import time

import datasets
import numpy as np
import nutpie
import xarray as xr
from arviz_stats.base import array_stats

import pymc_lowrank as plr
from pymc_lowrank.graphs.evaluation import start_point
from pymc_lowrank.inference.recorder import Recorder


def report(name, posterior, seconds, recorder):
    idata = xr.DataTree.from_dict({"posterior": posterior, **recorder.data_groups})
    followed = plr.diagnostics.invariants(idata, components=2, cells=200).posterior
    rates = {k: array_stats.ess(v.values, 0, 1) / seconds for k, v in followed.items()}
    print(
        f"{name}: {posterior.sizes['draw']} draws in {seconds:.0f} s. Effective draws a second: "
        f"cells {np.median(rates['prediction']):.2f} (median), {rates['prediction'].min():.2f} "
        f"(worst); sigma {rates['sigma']:.2f}; singular values {rates['singular_value'].min():.2f}",
        flush=True,
    )
    return np.median(rates["prediction"])


def gibbs(model, scheme, draws, recorder):
    step = plr.inference.LowRankGibbs(model=model, scheme=scheme, threads=1, sweeps=200, rng=1)
    points = [step.step(start_point(model))[0]]
    step.sweeps, start = 1, time.process_time()
    step.stop_tuning()
    for _ in range(draws):
        points.append(step.step(points[-1])[0])
    seconds, values = time.process_time() - start, [recorder.draw(point) for point in points[1:]]
    variables = {
        name: (("chain", "draw", *template.dims), [[draw[name] for draw in values]])
        for name, template in recorder.template.items()
    }
    coords = {"chain": [0], "draw": range(draws), **recorder.template.coords}
    return points[-1], report(scheme, xr.Dataset(variables, coords), seconds, recorder)


def nuts(model, point, tune, draws, recorder):
    compiled = nutpie.compile_pymc_model(model, initial_points=point, jitter_rvs=set())
    start = time.process_time()
    idata = nutpie.sample(
        compiled, tune=tune, draws=draws, chains=1, seed=1, progress_bar=False, maxdepth=7
    )
    tuning, drawing = (
        idata[g].n_steps.sum().item() for g in ("warmup_sample_stats", "sample_stats")
    )
    seconds = (time.process_time() - start) * drawing / (tuning + drawing)
    print(f"NUTS took {drawing / draws:.0f} leapfrog steps a draw")
    return report("NUTS", idata.posterior.to_dataset(), seconds, recorder)


if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--rank", type=int, default=32)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--nuts", type=int, nargs=2, default=(40, 40), metavar=("TUNE", "DRAWS"))
    args = parser.parse_args()
    adaptive = plr.models.adaptive_spectral(
        datasets.split(args.data, "ml-100k")[0], args.rank, likelihood="normal", noise="shared"
    )
    recording = Recorder(adaptive)
    last, _ = gibbs(adaptive, "blocked", args.draws, recording)
    gibbs(adaptive, "elementwise", args.draws, recording)
    if args.nuts[1]:
        nuts(adaptive, last, *args.nuts, recording)
