"""Priors on the factors: what a sweep costs, how it compares with NUTS, and what sparsity gains."""

import time
import warnings

import datasets
import mixing
import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse

import pymc_lowrank as plr
from pymc_lowrank.graphs.evaluation import start_point
from pymc_lowrank.inference.recorder import Recorder
from pymc_lowrank.models import priors

PLAIN = {"likelihood": "normal", "noise": "shared", "columns": "shared", "time": None}
BUILT_IN = "normal", "horseshoe", "laplace", "student_t", "spike_and_slab", "non_negative"
ON_V = {name: getattr(priors, name) for name in BUILT_IN}
ON_V["own: logistic"] = lambda name, dims: pm.Logistic(name, 0, 1, dims=dims)
ON_V["own: MvStudentT"] = lambda name, dims: pm.MvStudentT(
    name,
    4,
    mu=np.zeros(rank := len(pm.modelcontext(None).coords["component"])),
    scale=np.eye(rank),
    dims=dims,
)


def options(width):
    """Give each prior on V as a builder's arguments."""
    found = {name: PLAIN | {"priors": {"V": prior}} for name, prior in ON_V.items()}
    ring = sum(sparse.eye_array(width, k=k) for k in (1, 2, 5, 11, 17))
    return found | {"graph": PLAIN | {"col_graph": ring}, "time": PLAIN | {"time": "col"}}


def sparse_loadings(seed, shape=(60, 200), rank=5):
    """Make a table whose loadings are 85% zeros, with noise of sd 0.7 and 60% of it hidden."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(0, 1.5, (shape[1], rank)) * (rng.random((shape[1], rank)) < 0.15)
    truth = rng.normal(size=(shape[0], rank)) @ loadings.T
    noisy = truth + rng.normal(0, 0.7, shape)
    return plr.synthetic.Synthetic(truth, noisy, rng.random(shape) > 0.6), loadings


def sweeps(folder):
    """A sweep on one thread, over that with normal V: medians of five turns."""
    tables = {"ml-100k": (datasets.split(folder, "ml-100k")[0], 32)}
    tables |= {"ml-1m": (datasets.split(folder, "ml-1m")[0], 32)}
    tables |= {"60 x 200": (sparse_loadings(0, (60, 200))[0].train, 10)}
    found = {}
    for name, (data, rank) in tables.items():
        chains, seconds = {}, {}
        for prior, given in options(data.shape[1]).items():
            with pm.Model() as model:
                cells = plr.models.Cells(data, rank, **given)
                plr.models.UnitBall("U", dims=("component", "row"))
                pm.Exponential("d", data.shape[1] ** 0.5 / cells.spectrum_scale, dims="component")
                if "priors" in given:
                    cells.prior("V", None, dims=("col", "component"))
                else:
                    cells.field("V")
                cells.observe(cells.product() + cells.offsets())
            step = plr.inference.LowRankGibbs(model=model, threads=1, sweeps=20, rng=1)
            chains[prior], seconds[prior] = (step, step.step(start_point(model))[0]), []
            step.stop_tuning()
        for prior in [*chains] * 5:
            (step, point), start = chains[prior], time.perf_counter()
            chains[prior] = step, step.step(point)[0]
            seconds[prior].append((time.perf_counter() - start) / step.sweeps)
        medians = pd.DataFrame(seconds).median()
        found[f"{name}, {1e3 * medians['normal']:.1f} ms"] = medians / medians["normal"]
    return pd.DataFrame(found)


def nuts(folder):
    """Effective draws a second on the median predicted cell."""
    data, rank, found = sparse_loadings(0, (300, 400))[0].train, 10, {}
    if arguments.ratings:
        data, rank = datasets.split(folder, "ml-100k")[0], 32
    for name, given in options(data.shape[1]).items():
        if name not in arguments.priors:
            continue
        model = plr.models.adaptive_spectral(data, rank, **given)
        last, ours = mixing.gibbs(model, "blocked", 1000, recorder := Recorder(model))
        theirs = mixing.nuts(model, last, *[40 if arguments.ratings else 60] * 2, recorder)
        found[name] = {"gibbs": ours, "nutpie": theirs, "ratio": ours / theirs}
    return pd.DataFrame(found).T


def sparsity(_):
    """RMSE on the hidden cells' truth, and the loadings whose sign is 97.5% sure, over 3 tables."""
    lines = []
    for seed in 1, 2, 3:
        made, truth = sparse_loadings(seed)
        for name in BUILT_IN[:-1]:
            fit = plr.complete(
                made.train,
                priors={"V": ON_V[name]},
                chains=1,
                draws=300,
                random_seed=1,
                progressbar=False,
                **PLAIN,
            )
            errors = (np.asarray(fit.impute()) - made.truth)[~made.observed]
            found = plr.diagnostics.loadings(fit, truth.shape[1])
            order = np.abs(truth.T @ found["mean"].unstack().to_numpy()).argmax(axis=1)
            is_sure = found["sign_probability"].unstack().to_numpy()[:, order] > 0.975
            lines.append({
                "prior": name, "rmse": np.sqrt(np.mean(errors**2)), "rank": fit.rank,
                "found, of those over 0.5": is_sure[abs(truth) > 0.5].mean(),
                "found, of the zeros": is_sure[truth == 0].mean(),
            })  # fmt: skip
    return pd.DataFrame(lines).groupby("prior", sort=False).mean()


def spectra(_):
    """The verdict on a run of the default length, under the two mixtures on d."""
    found, train = {}, sparse_loadings(1)[0].train
    for name in "spike_and_slab", "cumulative_shrinkage":
        chosen = {"d": getattr(priors, name)}
        summary = plr.complete(
            train, priors=chosen, random_seed=1, progressbar=False, **PLAIN
        ).summary()
        found[name] = {"rank": int(summary.rank), "rhat": summary.max_rhat, "ess": summary.min_ess}
    return pd.DataFrame(found).T


PARTS = {part.__name__: part for part in (sweeps, nuts, sparsity, spectra)}

if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--priors", nargs="+", default=[*options(20)], help="for the part `nuts`")
    parser.add_argument("--ratings", action="store_true", help="run `nuts` on MovieLens-100K")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    for part in map(PARTS.get, arguments.parts):
        print(part.__doc__, part(arguments.data).round(3).to_string(), sep="\n", flush=True)
