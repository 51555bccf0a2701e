"""What the parts of a model are built with: its sizes, and the user's choice of priors."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import pymc as pm

from pymc_lowrank.models.defaults import Choices
from pymc_lowrank.models.priors import Dims, Prior, create, describe, from_table


class Parts:
    """The current model, while it is built. `Cells` adds the data."""

    def __init__(
        self, rank: int, unit: float, priors: Mapping[str, Prior], choices: Choices
    ) -> None:
        self.model, self.rank, self.unit = pm.modelcontext(None), rank, unit
        self.choices, self._priors = choices, dict(priors)
        self._replaceable: list[str] = []

    def is_replaced(self, name: str) -> bool:
        """Tell whether the user has given a prior for a variable."""
        return name in self._priors

    def prior(self, name: str, default: Prior, scale: Any = 1.0, dims: Dims = ()) -> Any:
        """Make a variable from the user's prior for it, or else from `default`.

        A variable that the model already has by that name is used as it is.
        """
        if name in self.model.named_vars:
            return self.model[name]
        self._replaceable.append(name)
        variable = create(self._priors.get(name, default), name, dims, scale)
        if name in self._priors:
            self.choices.given[f"prior on {name}"] = describe(self._priors[name], variable)
        return variable

    def hyperprior(self, name: str, scale: float = 1.0, entry: str | None = None) -> Any:
        """Make a `prior` whose default is an `entry` of the table of hyperpriors."""
        entry = entry or name

        def default(name: str) -> Any:
            self.choices.hyperpriors.add(entry)
            return from_table(self.choices.defaults.hyperpriors[entry], name, scale)

        return self.prior(name, default, scale)

    def _refuse_unused_priors(self) -> None:
        for name in self._priors.keys() - self._replaceable:
            close = get_close_matches(str(name), self._replaceable, n=1)
            raise ValueError(
                f"The model has no prior named {name!r}. "
                + (f"Did you mean {close[0]!r}? " if close else "")
                + f"It has {', '.join(self._replaceable)}."
            )
