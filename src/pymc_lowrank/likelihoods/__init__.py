"""The likelihoods, one to a file. Nothing outside this package knows one from another."""

from typing import Any

from pymc_lowrank.likelihoods.binary import Binary
from pymc_lowrank.likelihoods.by_column import SEPARATOR, by_column
from pymc_lowrank.likelihoods.categorical import Categorical
from pymc_lowrank.likelihoods.family import Family, Sampler, Targets
from pymc_lowrank.likelihoods.margin import Margin
from pymc_lowrank.likelihoods.monotone import Monotone
from pymc_lowrank.likelihoods.negative_binomial import NegativeBinomial
from pymc_lowrank.likelihoods.normal import Normal
from pymc_lowrank.likelihoods.ordinal import Ordinal
from pymc_lowrank.likelihoods.poisson import Poisson
from pymc_lowrank.likelihoods.student_t import StudentT

__all__ = ["Family", "Sampler", "Targets"]

BUILT_IN: list[type[Family]] = [
    Normal,
    StudentT,
    Binary,
    Ordinal,
    Monotone,
    Poisson,
    NegativeBinomial,
    Margin,
    Categorical,
]
# A family for each column, or one learned margin for a matrix of one quantity.
AUTO = "auto"
PLAIN = Normal.name


def find(likelihood: str | type[Family]) -> type[Family]:
    """Look a family up by name: a built-in one, or else the latest that the user has defined."""
    if isinstance(likelihood, type) and issubclass(likelihood, Family):
        name = vars(likelihood).get("name")
        if name is None or any(name == own.name for own in BUILT_IN if own is not likelihood):
            raise ValueError(f"{likelihood.__name__} needs a `name` that no built-in family has.")
        return likelihood
    if isinstance(likelihood, str) and SEPARATOR in likelihood:
        members: Any = tuple(map(find, likelihood.split(SEPARATOR)))
        return by_column(members)
    known = [Family]
    for family in known:
        known += reversed(family.__subclasses__())
    for family in BUILT_IN + known:
        if "name" in vars(family) and family.name == likelihood:
            return family
    raise ValueError(
        f"likelihood must be one of 'auto', 'continuous', 'integer', "
        f"{', '.join(repr(family.name) for family in BUILT_IN)}, or a "
        f"subclass of likelihoods.Family that has been defined or imported, not {likelihood!r}."
    )


def names_with(attribute: str) -> str:
    """List, for a message, the built-in families that have an optional method."""
    named = (family for family in BUILT_IN if family is not Margin)
    return " or ".join(f'"{family.name}"' for family in named if getattr(family, attribute, 0))
