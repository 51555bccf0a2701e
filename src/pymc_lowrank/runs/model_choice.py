"""From the `model` argument of `complete` to a PyMC model of the data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_observations

from pymc_lowrank import _memory, models
from pymc_lowrank.data.kinds import VARIABLES
from pymc_lowrank.data.observations import Observations
from pymc_lowrank.inference.recorder import constants
from pymc_lowrank.models.defaults import Defaults, as_recorded, choices_of
from pymc_lowrank.models.structure import UnsupportedModelError, likelihood_of

type ModelChoice = str | pm.Model | Callable[[Observations], pm.Model]

AUTO = "auto"
_OTHER_DATA = "The model was built on other data than was passed with it."
# Of a fit's options, those that are not for the model's builder.
RUN_OPTIONS = (
    *("model", "max_rank", "draws", "tune", "sweeps", "chains", "random_seed"),
    *("scheme", "hyperparameters", "unsaved"),
)


def name_of(model: ModelChoice) -> str | None:
    """Return the name of a built-in model, or None for the user's own."""
    for name, builder in {AUTO: AUTO, **models.BUILDERS}.items():
        if model is builder or (isinstance(model, str) and model == name):
            return name
    if isinstance(model, pm.Model) or callable(model):
        return None
    names = ", ".join(map(repr, [AUTO, *models.BUILDERS]))
    raise ValueError(f"model must be one of {names}, or a pm.Model, not {model!r}.")


def build(observations: Observations, options: dict[str, Any], truncation: int) -> pm.Model:
    """Build the built-in model that a fit's options describe."""
    (m, n), chains = observations.shape, options["chains"]
    # Bytes for each entry of the factors, each cell and each label, from benchmarks/scale.py.
    _memory.require(
        50 * chains * (m + n) * truncation + 60 * len(observations) + 100 * (m + n),
        f"Sampling a {m:,} x {n:,} matrix at rank {truncation} with {chains} chains",
        "Lower `max_rank` or `chains`, or drop rows and columns that have no observations.",
    )
    chosen = {name: value for name, value in options.items() if name not in RUN_OPTIONS}
    return models.BUILDERS[options["model"]](observations, truncation, **chosen)


def rebuild(
    model: ModelChoice | None,
    observations: Observations,
    options: dict[str, Any],
    truncation: int,
    defaults: dict[str, Any] | None,
    constants: xr.Dataset | None,
) -> pm.Model:
    """Build the named model or, if given, the user's, under any recorded `defaults`.

    A named model also takes the recorded `constants`. The user's code may have changed, so its own
    are computed again, for the fingerprint to check.
    """
    recorded = Defaults(**defaults) if defaults else None
    with as_recorded(recorded, constants if model is None else None):
        return (
            build(observations, options, truncation) if model is None else own(model, observations)
        )


def resolved(options: dict[str, Any], model: pm.Model) -> dict[str, Any]:
    """Add to a call's options those that it left for the model to choose."""
    chosen = choices.options if (choices := choices_of(model)) else {}
    return options | {name: value for name, value in chosen.items() if options.get(name) is None}


def matrix_of(model: pm.Model, observations: Observations) -> Observations:
    """Lay a table out as a model of it does."""
    treatment = model["x"].tag.treatment
    if treatment.kind == VARIABLES and len(treatment.quantities) != observations.shape[1]:
        raise ValueError(_OTHER_DATA)
    return treatment.matrix(treatment.fitted(observations))


def own(model: ModelChoice, observations: Observations) -> pm.Model:
    """Return the user's model, having checked that it is a low-rank model of this data."""
    assert not isinstance(model, str)
    built = model if isinstance(model, pm.Model) else model(observations)
    if not isinstance(built, pm.Model):
        raise TypeError(f"The function given as model returned {built!r}, not a pm.Model.")
    try:
        family = likelihood_of(built)[0]
    except UnsupportedModelError as error:
        raise ValueError(
            f"`complete` could not predict from this model: {error.reason}. `pm.sample` samples it "
            "with NUTS. For a `Fit`, write the distribution as a `likelihoods.Family`, and pass "
            "that to `models.Cells`."
        ) from None
    data, matrix = constants(built), matrix_of(built, observations)
    heads = built["x"].tag.treatment.heads(built["x"].tag.treatment.fitted(observations).cols)
    values = family.decode(find_observations(built)["x"], data.__getitem__)
    if not (
        np.array_equal(data["row_index"], matrix.rows)
        and np.array_equal(data["col_index"], matrix.cols)
        and np.array_equal(values, matrix.values[heads])
    ):
        raise ValueError(_OTHER_DATA)
    return built
