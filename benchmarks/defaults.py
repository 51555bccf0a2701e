"""The candidates for a shared quantity's model, on a validation tenth of each training set."""

import warnings

import datasets
import pandas as pd

import pymc_lowrank as plr
from pymc_lowrank.models import defaults
from pymc_lowrank.runs.default_model import choose

SHORT = {"max_rank": 32, "chains": 1, "tune": 100, "draws": 150, "sweeps": 1, "cores": 1}
SHORT |= {"likelihood": "normal", "columns": "shared", "time": None}


def candidates(shape):
    short_side = "col" if shape[1] <= shape[0] else "row"
    yield "adaptive", {"noise": "shared"}
    yield "adaptive", {"noise": short_side}
    yield "adaptive", {"noise": "both", "mask_features": True}
    yield "bpmf", {"noise": "both"}
    yield "bpmf", {"noise": "both", "mask_features": True}


if __name__ == "__main__":
    parser = datasets.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=datasets.NAMES)
    args = parser.parse_args()
    warnings.simplefilter("ignore", plr.ConvergenceWarning)
    for name in args.sets:
        known, held = datasets.split(args.data, name)[0].split(0.1, random_seed=1)
        lines, treatment = {}, defaults.choose(known, {})[1]
        for model, options in candidates(known.shape):
            fit = plr.complete(known, model, random_seed=1, progressbar=False, **SHORT, **options)
            lines[f"{model} {options}"] = plr.diagnostics.score(fit, held)[["rmse", "log_density"]]
        chosen = choose(known, treatment, {"chains": 1, "scheme": "blocked"}, 32)
        print(f"{name}, {treatment.kind}: the default is {chosen}")
        print(pd.DataFrame(lines).T.round(4).to_string(), flush=True)
