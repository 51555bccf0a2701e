"""The samplers that we compare with, each set up to do its best: SMURFF and myFM."""

import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import smurff
from scipy import sparse, stats


def smurff_session(train, rank, precision, *, scale=1.0, threads=1, seed=1, **options):
    """Start SMURFF's BPMF on centred data. A `precision` of None lets it adapt the noise."""
    values = (train.values - train.values.mean()) / scale
    noise = smurff.AdaptiveNoise(1.0, 1e4) if precision is None else smurff.FixedNoise(precision)
    session = smurff.TrainSession(
        priors=["normal"] * 2, num_latent=rank, num_threads=threads, seed=seed, verbose=0, **options
    )
    session.setTrain(sparse.csr_matrix((values, (train.rows, train.cols)), train.shape), noise)
    session.init()
    return session


def smurff_sweep_seconds(train, rank, *, threads=1, sweeps=5, precision=1.5):
    """Time SMURFF's median sweep, without the status pass that its Python `step` adds."""
    session = smurff_session(train, rank, precision, threads=threads, burnin=sweeps + 1, nsamples=1)
    ends = []
    for _ in range(sweeps + 1):
        smurff.wrapper.PythonSession.step(session)
        ends.append(time.perf_counter())
    return float(np.median(np.diff(ends)))


@dataclass
class SmurffDraws:
    """SMURFF's predictions of some cells, draw by draw, in the data's units."""

    means: np.ndarray  # draws x cells
    noise_sd: np.ndarray  # one for each draw
    seconds: np.ndarray  # sampling time up to each draw, burn-in included and saving left out

    def running_rmse(self, values):
        """Return the RMSE of the mean of the first 1, 2, ... draws."""
        total, errors = np.zeros(len(values)), []
        for count, mean in enumerate(self.means, 1):
            total += mean
            errors.append(np.sqrt(np.mean((total / count - values) ** 2)))
        return np.array(errors)

    def log_density(self, values):
        """Return the mean log density of the values under the mixture over draws."""
        total = np.full(len(values), -np.inf)
        for mean, sd in zip(self.means, self.noise_sd, strict=True):
            total = np.logaddexp(total, stats.norm.logpdf(values, mean, sd))
        return float(total.mean() - np.log(len(self.means)))


def smurff_draws(train, test, rank, precision, *, burnin, draws, scale=1.0, threads=1, seed=1):
    """Run SMURFF and predict the test cells. `precision` refers to the data divided by `scale`."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "draws.h5")
        options = {"burnin": burnin, "nsamples": draws, "save_freq": 1, "save_name": path}
        session = smurff_session(
            train, rank, precision, scale=scale, threads=threads, seed=seed, **options
        )
        history = list(iter(session.step, None))
        del session  # closes the file
        means = np.empty((draws, len(test)), np.float32)
        with h5py.File(path) as saved:
            for draw in range(draws):
                u, v = (saved[f"sample_{draw + 1}/latents/latents_{side}"][()] for side in (0, 1))
                means[draw] = np.einsum("ck,ck->c", u[test.rows], v[test.cols])
    # SMURFF does not save an adapted noise level. Its conditional is tight around the draw's RMSE.
    sd = [status.train_rmse if precision is None else precision**-0.5 for status in history]
    seconds = np.cumsum([status.elapsed_iter for status in history])
    return SmurffDraws(
        train.values.mean() + scale * means, scale * np.array(sd[burnin:]), seconds[burnin:]
    )


def myfm_ordinal_sweep_seconds(train, rank, *, sweeps=5):
    """Time the median sweep of myFM's ordered probit, which runs on one thread."""
    import myfm

    m, n = train.shape
    ones = np.column_stack([train.rows, m + train.cols]).ravel()
    design = sparse.csr_matrix(
        (np.ones(ones.size), ones, np.arange(0, ones.size + 1, 2)), (len(train), m + n)
    )
    ends = []

    def note_time(*_):
        ends.append(time.perf_counter())
        return False, None

    myfm.MyFMOrderedProbit(rank).fit(
        design,
        np.unique(train.values, return_inverse=True)[1],
        n_iter=sweeps + 1,
        n_kept_samples=1,
        group_shapes=[m, n],
        callback=note_time,
    )
    return float(np.median([end - start for start, end in pairwise(ends)]))
