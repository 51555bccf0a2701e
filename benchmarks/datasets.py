"""The public data sets behind the benchmarks. `docs/benchmarks.md` lists the files and credits."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

from pymc_lowrank import Observations

NAMES = ("ml-100k", "ml-1m", "jester", "gdsc", "hangzhou")
COLUMNS = ["user", "item", "rating"]


def parser(description):
    """Start a command line that takes the data folder."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--data", type=Path, required=True, help="folder of the data sets")
    return arguments


def _read_ratings(path):
    return pd.read_csv(path, sep="\t", names=COLUMNS, usecols=range(3))


def _ratings(frame):
    return Observations.from_long(frame, row="user", col="item", value="rating")


def load(folder, name):
    """Read a whole data set, its cells in file order."""
    match name:
        case "ml-100k":
            return _ratings(_read_ratings(folder / "ml-100k/u.data"))
        case "ml-1m":
            return _ratings(pd.DataFrame(dict(np.load(folder / "ml-1m/ratings.npz"))))
        case "jester":
            matrix = np.load(folder / "jester/jester-3.npz")["X"]
        case "gdsc":
            matrix = np.log(np.loadtxt(folder / "gdsc/ic50.txt", delimiter="\t"))
        case "hangzhou":
            counts = loadmat(folder / "hangzhou-metro/tensor.mat")["tensor"].reshape(80, -1)
            matrix = np.where(counts == 0, np.nan, counts)
    return Observations.from_matrix(matrix)


def _hold_out(whole, test):
    def key(rows, cols):
        return rows.astype(np.int64) * whole.shape[1] + cols

    held = np.isin(key(whole.rows, whole.cols), key(*whole.locate(test.user, test.item)))
    return whole.subset(~held), whole.subset(held)


def split(folder, name):
    """Return the (train, test) pair that the docs quote for a data set, or for "ml-1m-authors"."""
    match name:
        case "ml-100k":
            return _hold_out(load(folder, name), _read_ratings(folder / "ml-100k/u1.test"))
        case "ml-1m-authors":
            test = _read_ratings(folder / "ml-1m/gasr_author_test.dat")
            return _hold_out(load(folder, "ml-1m"), test)
    return load(folder, name).split(0.1 if name == "ml-1m" else 0.2, random_seed=0)
