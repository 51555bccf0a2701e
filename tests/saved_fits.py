"""The calls behind the files in `tests/storage/format-*.zip`, which must open for ever.

Run this file, with the format's number, to write the archive of a new format. Never write an old
one again: its worth is that the code of its day made it.
"""

import datetime
import json
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pymc as pm
from patients import patients
from scipy import sparse

import pymc_lowrank as plr
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.results.storage.plain_data import unpack

FOLDER = Path(__file__).parent / "storage"
RUN = {"tune": 20, "draws": 4, "sweeps": 1, "random_seed": 1, "progressbar": False, "cores": 1}
TABLE = pd.DataFrame(
    plr.synthetic.low_rank(12, 6, 1, noise=0.3, missing=0.2, random_seed=0).matrix,
    [f"site {i}" for i in range(12)],
    list("abcdef"),
)
FEATURES = pd.DataFrame(
    {"opened": pd.date_range("2020-01-01", periods=12, freq="17h"), "kind": [*"xyz"] * 4},
    TABLE.index,
)
MIXED = patients(30)[0].drop(columns="patient_id").assign(patient_id=range(30))
WEEKS = pd.concat([TABLE, -TABLE]).set_axis(pd.date_range("2024-01-01", periods=25).delete(9)).T
RATINGS = plr.synthetic.power_law(60, 50, 700, 1, exponent=0.9, random_seed=0)
LIKELIHOODS = {
    "normal": (TABLE, {"likelihood": "normal"}),
    "margin": (np.exp(TABLE), {}),
    "student_t": (TABLE, {"likelihood": "student_t"}),
    "censored": (TABLE.clip(upper=0.5), {"upper": 0.5}),
    "binary": (np.sign(TABLE), {"likelihood": "binary"}),
    "ordinal": ((2 * TABLE).round().clip(-1, 2), {"likelihood": "ordinal"}),
    "monotone": (TABLE, {"likelihood": "monotone"}),
    "poisson": (np.exp(TABLE + 1).round(), {"likelihood": "poisson"}),
    "negative_binomial": (np.exp(TABLE + 1).round(), {"likelihood": "negative_binomial"}),
}
CALENDARS = {
    "holidays": {"freq": pd.offsets.CustomBusinessDay(holidays=["2024-01-15"])},
    "date-offset": {"freq": pd.DateOffset(months=1)},
    "business-hours": {"freq": pd.offsets.BusinessHour(start="08:00")},
    "dateutil-utc": {"tz": dateutil.tz.tzutc()},
    "dateutil-offset": {"tz": dateutil.tz.tzoffset(None, 3600)},
    "named-offset": {"tz": datetime.timezone(datetime.timedelta(hours=-7), "PDT")},
}


def from_builder(data):
    return plr.models.adaptive_spectral(data, 2)


def by_hand(data):
    with pm.Model() as model:
        cells = plr.models.Cells(data, max_rank=2)
        pm.Normal("U", dims=("row", "component"))
        pm.Normal("V", dims=("col", "component"))
        cells.observe(cells.product() + cells.offsets())
    return model


def dated(calendar):
    return TABLE.set_axis(pd.date_range("2024-01-02 08:00", periods=12, **CALENDARS[calendar]))


# Each case's data, its arguments that a file holds, and those that are code.
CASES = {
    f"{model}-{likelihood}": (data, {"model": model, "max_rank": 2, **options}, {})
    for model in plr.models.BUILDERS
    for likelihood, (data, options) in LIKELIHOODS.items()
    if model != "mixture" or likelihood == "normal"
}
CASES |= {
    f"{model}-features": (TABLE, {"model": model, "max_rank": 2, "row_features": FEATURES}, {})
    for model in plr.models.BUILDERS
    if model != "mixture"
}
CASES |= {
    "auto-ratings": (RATINGS, {"max_rank": 2}, {}),
    "mixed-columns": (MIXED, {"model": "mixture", "max_rank": 2}, {}),
    "named-families": (
        MIXED,
        {"max_rank": 2, "likelihood": {"visits": "poisson", "sex": None}},
        {},
    ),
    "replicates": (plr.synthetic.power_law(8, 6, 150, 1, random_seed=0), {"max_rank": 2}, {}),
    "mixed-units": (TABLE * [1, 1, 1, 1, 1, 1000], {"max_rank": 2}, {}),
    "paper": (
        TABLE,
        {"max_rank": 2, "offsets": False, "standardize": False, "noise": "shared"}
        | {"scheme": "elementwise", "hyperparameters": "mcem"},
        {},
    ),
    "own-prior": (TABLE, {"max_rank": 2}, {"priors": {"sigma": plr.models.priors.log_normal}}),
    "in-time": (WEEKS, {"max_rank": 2}, {}),
    "time-both": (TABLE, {"model": "bpmf", "max_rank": 2, "time": "both"}, {}),
    "graph": (TABLE, {"max_rank": 2, "row_graph": sparse.eye_array(12, k=1)}, {}),
    "factor-priors": (
        TABLE,
        {"max_rank": 2},
        {"priors": {"U": plr.models.priors.non_negative, "V": plr.models.priors.horseshoe}},
    ),
    "own-builder": (TABLE, {}, {"model": from_builder}),
    "own-model": (TABLE, {}, {"model": by_hand}),
}
CASES |= {name: (dated(name), {"model": "pmf", "max_rank": 1}, {}) for name in CALENDARS}


def predictions(fit):
    rows, cols = fit.observations.row_labels[:5], fit.observations.col_labels[:5]
    return fit.predict(rows, cols).to_numpy()


def log_density(model, fit):
    """Evaluate a model where the first chain of a fit stopped."""
    point = unpack(fit.idata["sampler_state"].to_dataset())["chains"][0]["point"]
    return float(sum(term.sum() for term in Formula(model.logp(sum=False))(point)))


def write(version):
    expected = {}
    with (
        zipfile.ZipFile(FOLDER / f"format-{version}.zip", "x", zipfile.ZIP_LZMA) as archive,
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
    ):
        for name, (data, options, code) in CASES.items():
            fit = plr.complete(data, **RUN, **options, **code)
            fit.save(path := Path(folder, "fit.nc"))
            archive.writestr(f"{name}.nc", path.read_bytes())
            expected[name] = {
                "predictions": predictions(fit).tolist(),
                "log_density": log_density(fit.model, fit),
            }
        archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    write(int(sys.argv[1]))
