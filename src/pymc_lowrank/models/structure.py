"""Reading a model's graph as a low-rank model: which variable plays which part."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import pymc as pm
from pytensor import scalar
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum

from pymc_lowrank.graphs.queries import (
    Dependencies,
    bare,
    is_zero,
    op_of,
    parameters,
    same,
    summands,
)
from pymc_lowrank.likelihoods import Family
from pymc_lowrank.models import conjugacy, formulas, markov
from pymc_lowrank.models.conjugacy import GaussianRows
from pymc_lowrank.models.formulas import AXES, Axis
from pymc_lowrank.models.own_priors import OwnFactors
from pymc_lowrank.models.side_priors import BallFactors, GaussianFactors, MixtureFactors, SidePrior

_REQUIRED = ("U", "V", "sigma", "loc", "scale", "row_index", "col_index")
# The named inputs of `formulas.observation` under any family.
_INPUTS = ("d", "sigma", "row_noise", "col_noise", "loc", "scale")
UNKNOWN_LIKELIHOOD = (
    "its observed distribution was not made by `Cells.observe`, so it is not a family that this "
    "package knows"
)
PRIORS = "priors"
# The first that matches is taken.
SIDE_PRIORS: list[type[SidePrior]] = [BallFactors, GaussianFactors, MixtureFactors, OwnFactors]


class UnsupportedModelError(ValueError):
    """The Gibbs step cannot sample a model correctly."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"LowRankGibbs cannot sample this model: {self.reason}. pm.NUTS() can."


@dataclass
class MatchedSide:
    """One side's recognised variables: its factors' prior, and any other terms of its own.

    `parents` are the variables above `OwnFactors`, which move with that side.
    """

    prior: SidePrior
    offset: GaussianRows | None
    noise: TensorVariable | None
    residual: GaussianRows | None = None
    parents: list[TensorVariable] = field(default_factory=list)

    @property
    def gaussians(self) -> list[GaussianRows]:
        """Those of the factors and the offsets that are Gaussian rows."""
        return [part for part in (getattr(self.prior, "rows", None), self.offset) if part]


class Structure:
    """The parts of a low-rank model, each checked against the graph.

    Parameters
    ----------
    model : pymc.Model
    free : collection of random variables, optional
        Those that may be given a part; the others count as known. By default, all.

    Attributes
    ----------
    family, limits
        The likelihood, censored if it has limits, and the names of those.
    sides : list of MatchedSide
    extra : list
        Terms of the latent value other than the product and the recognised offsets.
    spectrum : variable or None
        d, if it has a density of its own that the blocked scheme can use.
    rate : variable or None
        The rate of d, if its prior is exponential and it enters nothing else.
    gaussians, wisharts, gammas, family_own
        The variables with conjugate updates.
    hyperparameters : dict
        The other variables that the step can sample, each with the one route, if any, by which it
        reaches the large terms: a parameter's name, or `PRIORS`.
    """

    def __init__(self, model: pm.Model, free: Collection[TensorVariable] | None = None) -> None:
        self.family, self.limits = likelihood_of(model)
        family = self.family
        if lacking := [name for name in _REQUIRED if name not in model.named_vars]:
            raise UnsupportedModelError(f"it has no {', '.join(lacking)}; start from models.Cells")
        self.model, self.graph = model, Dependencies(model)
        self.free = set(model.free_RVs if free is None else free)
        self.extra = _other_terms(model, self._find_latent()) or []
        named, inputs = model.named_vars, (*family.given_names(), *self.limits)
        self._inputs = {name: [model[name]] for name in (*_INPUTS, *inputs) if name in named}
        self._terms = {
            name: term
            for name, expected in _known_terms(model).items()
            for term in self.extra
            if same(term, expected)
        }
        self._inputs |= {name: [term] for name, term in self._terms.items()}
        self._inputs["extra"] = [t for t in self.extra if t not in self._terms.values()]
        for dim, name in AXES:
            parts = (f"{name}_ball", f"{name}_coef_sd", f"{dim}_features")
            self._inputs |= {n: [model[n]] for n in (parts if parts[0] in named else [name])}

        self.sides = [self._read_side(axis) for axis in AXES]
        if "d" not in named and any(isinstance(side.prior, BallFactors) for side in self.sides):
            raise UnsupportedModelError("factors in the unit ball need a spectrum d")
        is_own = any(isinstance(side.prior, OwnFactors) for side in self.sides)
        if (self._has_mixture or is_own) and family.targets == "linked":
            raise UnsupportedModelError(
                f"the {family.name} likelihood needs Gaussian factors, or balls"
            )
        tops = [top for side in self.sides for top in (*side.gaussians, side.residual) if top]
        self.gaussians = [part for top in tops for part in top.walk()]
        self.wisharts = conjugacy.wisharts(self.gaussians, self.graph, self.free)
        self.gammas = [side.noise for side in self.sides if side.noise is not None]
        self.gammas += [rv for p in self.gaussians for rv in (*p.step_weights, *p.series_weights)]
        own = family.conjugate(self.graph)
        self.family_own = list(own) if all(map(self._enters_only, own, own.values())) else []
        self.spectrum, self.rate = self._read_spectrum()
        self.hyperparameters = self._read_hyperparameters(asked=free or ())
        if "d" in named and self.spectrum is None and self.needs_blocks:
            raise UnsupportedModelError(
                f"with {self.needs_blocks}, d must be a free variable, not computed or fixed"
            )

    def _find_latent(self) -> TensorVariable:
        model, x = self.model, self.model["x"]
        for z in ancestors(x.owner.inputs, blockers=model.free_RVs):
            is_sum = isinstance(op_of(bare(z)), scalar.Add | scalar.Sub | Sum)
            has_product = is_sum and z.ndim == 1 and _other_terms(model, z) is not None
            if has_product and same(x, formulas.observation(model, z, self.family, self.limits)):
                return z
        raise UnsupportedModelError("x has been changed since `Cells.observe` made it")

    @property
    def needs_blocks(self) -> str | None:
        """What, if anything, the model has that the element-wise scheme cannot sample."""
        if self.family.targets in ("linked", "corrected"):
            return f"the {self.family.name} likelihood"
        if self._has_mixture:
            return "a mixture"
        return "features in a ball" if self.has_ball_features else None

    @property
    def _has_mixture(self) -> bool:
        return any(isinstance(side.prior, MixtureFactors) for side in self.sides)

    @property
    def has_ball_features(self) -> bool:
        """Whether a side's coefficients share its ball."""
        return any(f"{axis.factors}_ball" in self._inputs for axis in AXES)

    @property
    def conjugate(self) -> list[TensorVariable]:
        """The variables with an update of their own."""
        factors = [side.prior.variable for side in self.sides]
        spectrum = [] if self.spectrum is None else [self.spectrum]
        normals = [part.variable for part in self.gaussians]
        normals += [rv for side in self.sides for rv in side.parents]
        normals += [rv for side in self.sides for rv in getattr(side.prior, "conjugate", ())]
        return [*factors, *spectrum, *normals, *self.wisharts, *self.gammas, *self.family_own]

    @property
    def variables(self) -> list[TensorVariable]:
        """All that the step can sample, in the model's order."""
        own = {*self.conjugate, *self.hyperparameters}
        return [variable for variable in self.model.free_RVs if variable in own]

    def _enters_once(self, variable: TensorVariable, name: str) -> bool:
        """Tell a free variable that reaches x as the input `name` alone."""
        others = (part for key, parts in self._inputs.items() if key != name for part in parts)
        return variable in self.free and variable not in self.graph.of(others)

    def _enters_only(self, variable: TensorVariable, name: str) -> bool:
        only_x = self.graph.children(variable) == [self.model["x"]]
        return only_x and self._enters_once(variable, name)

    def _read_side(self, axis: Axis) -> MatchedSide:
        model, (dim, name) = self.model, axis
        if (prior := match_side(self.graph, axis, self.free)) is None:
            raise UnsupportedModelError(
                f"{name} must be a UnitBall, a Markov field, or a variable whose {dim}s are "
                "independent given its parents"
            )
        own = getattr(prior, "potentials", [])
        others = [term for term in self.graph.children(prior.variable) if term not in own]
        key = name if isinstance(prior, OwnFactors) else prior.variable.name
        if others != [model["x"]] or not self._enters_once(prior.variable, key):
            raise UnsupportedModelError(
                f"{name} must be a free variable, given to this step, that enters only the product"
            )
        offset, residual = self._read_term(f"{dim}_offset"), self._read_term(f"{dim}_residual")
        if offset and offset.field and not isinstance(prior, GaussianFactors):
            offset = None
        if residual and not (self.family.has_exact_targets() and _is_plain_series(residual)):
            residual = None
        for term in offset, residual:
            if term:
                self.extra.remove(self._terms[term.variable.name])
        noise = model.named_vars.get(name := f"{dim}_noise")
        if not (
            conjugacy.is_noise_prior(noise, self.graph, self.free)
            and self._enters_only(noise, name)
        ):
            noise = None
        parents = self._read_parents(prior) if isinstance(prior, OwnFactors) else []
        return MatchedSide(prior, offset, noise, residual, parents)

    def _read_parents(self, prior: OwnFactors) -> list[TensorVariable]:
        """Find the continuous variables above a prior that reach x through its factors alone."""
        above = set(ancestors([prior.law, *prior.potentials])) - {prior.variable}
        return [
            rv
            for rv in self.model.free_RVs
            if rv in above
            and rv.dtype.startswith("float")
            and self._enters_once(rv, prior.axis.factors)
        ]

    def _read_term(self, name: str) -> GaussianRows | None:
        if name not in self._terms or not self._enters_only(variable := self.model[name], name):
            return None
        return conjugacy.gaussian_rows(variable, variable.ndim > 1, self.graph, self.free)

    def _read_spectrum(self) -> tuple[TensorVariable | None, TensorVariable | None]:
        d = self.model.named_vars.get("d")
        if not self._enters_once(d, "d") or set(self.graph.children(d)) & set(self.large_priors):
            return None, None
        if d.ndim != 1 or not d.dtype.startswith("float"):
            raise UnsupportedModelError('d must be a continuous variable with dims "component"')
        if not (self.graph.is_plain(d, pm.Exponential) and self._enters_only(d, "d")):
            return d, None
        rate = conjugacy.exponential_rate(d)
        one_each = rate.ndim == 1 and rate.type.broadcastable <= d.type.broadcastable
        is_gamma = one_each and conjugacy.is_shared_gamma(rate, self.graph, self.free)
        if is_gamma and self.graph.children(rate) == [d]:
            self.gammas.append(rate)
        return d, rate

    @property
    def large_priors(self) -> list[TensorVariable]:
        """The priors that the step knows through their sufficient statistics."""
        return [*(part.variable for part in self.gaussians), *self.gammas]

    def _read_hyperparameters(
        self, asked: Iterable[TensorVariable]
    ) -> dict[TensorVariable, str | None]:
        conjugate = set(self.conjugate)
        opened = ("d", "U_coef_sd", "V_coef_sd", "sigma", *self.family.parameters)
        routes = {name: self._inputs[name] for name in opened if name in self._inputs}
        routes[PRIORS] = [part.scale for part in self.gaussians]
        routes[PRIORS] += [value for gamma in self.gammas for value in parameters(gamma)]
        fields = {part.variable.name: part.field for part in self.gaussians if part.field}
        for name, markov_field in fields.items():
            routes |= {f"{name}.{role}": [part] for role, part in markov_field.routes.items()}
        closed = [part for name in self._inputs.keys() - routes for part in self._inputs[name]]
        closed += [term for part in self.gaussians for term in part.known]
        closed += [part for own in fields.values() for part in own.fixed]
        mixtures = (side.prior for side in self.sides if isinstance(side.prior, MixtureFactors))
        closed += [part for own in mixtures for part in (own.weights, own.means, own.precisions)]
        closed += [part.matrix for part in self.gaussians if part.matrix is not None]
        excluded = self.graph.of(closed) | conjugate
        # These move together with d, so they cannot also be part of its prior.
        in_ball = self.graph.of(routes.get("U_coef_sd", []) + routes.get("V_coef_sd", []))
        excluded |= in_ball.intersection(ancestors(routes.get("d", [])))
        entered = {name: self.graph.of(parts) for name, parts in routes.items()}
        # A variable that enters only hand-written terms goes to NUTS, unless the user lists it.
        above = {*asked, *ancestors([part for parts in routes.values() for part in parts])}
        found: dict[TensorVariable, str | None] = {}
        for variable in self.model.free_RVs:
            own = [name for name in routes if variable in entered[name]]
            eligible = variable in above and variable in self.free and variable not in excluded
            if eligible and len(own) <= 1 and _is_sliceable(self.model, variable):
                found[variable] = own[0] if own else None
        return found


def match_side(
    graph: Dependencies, axis: Axis, free: Collection[TensorVariable]
) -> SidePrior | None:
    """Find the prior of one side's factors, if it is a known one."""
    return next(filter(None, (kind.match(graph, axis, free) for kind in SIDE_PRIORS)), None)


def _is_sliceable(model: pm.Model, variable: TensorVariable) -> bool:
    return variable.dtype.startswith("float") and model.rvs_to_values[variable].ndim <= 1


def _is_plain_series(rows: GaussianRows) -> bool:
    """Tell independent autoregressions with one set of coefficients."""
    is_shared = isinstance(rows.field, markov.InTime) and rows.field.is_shared
    return is_shared and rows.matrix is None


def _known_terms(model: pm.Model) -> dict[str, TensorVariable]:
    """Give the term of z that each offset and each residual of the model must make."""
    terms, named = {}, model.named_vars
    for dim, _ in AXES:
        if (name := f"{dim}_offset") in named:
            terms[name] = formulas.at_cells(model, model[name], dim)
        if (name := f"{dim}_residual") in named and named[name].ndim == 2:
            terms[name] = formulas.residual(model, dim)
    return terms


def _other_terms(model: pm.Model, z: TensorVariable) -> list[TensorVariable] | None:
    """List the terms of z beside the product, or return None if that is not one of them."""
    terms, product = [term for term in summands(z) if not is_zero(term)], formulas.product(model)
    position = next((i for i, term in enumerate(terms) if same(term, product)), None)
    return None if position is None else terms[:position] + terms[position + 1 :]


def likelihood_of(model: pm.Model) -> tuple[type[Family], list[str]]:
    """Return the family, censored or replicated if need be, and the limits that x was given."""
    x = model.named_vars.get("x")
    if x not in model.observed_RVs or not hasattr(x.tag, "likelihood"):
        raise UnsupportedModelError(UNKNOWN_LIKELIHOOD)
    return x.tag.likelihood


def extra_terms(model: pm.Model, z: TensorVariable) -> list[TensorVariable] | None:
    """List the terms of z that a trace cannot predict, or return None if it lacks the product."""
    terms = _other_terms(model, z)
    if terms is None:
        return None
    for name, expected in _known_terms(model).items():
        if not (found := [term for term in terms if same(term, expected)]):
            raise ValueError(f"The name {name!r} is kept for a term of z.")
        terms.remove(found[0])
    return terms


def tag(model: pm.Model) -> None:
    """Mark what the Gibbs step can sample: `pm.sample` asks it about one variable at a time."""
    with suppress(UnsupportedModelError):
        for variable in Structure(model).variables:
            variable.tag.low_rank = True


def is_marked(variable: TensorVariable) -> bool:
    """Tell a variable that `tag` marked."""
    return getattr(variable.tag, "low_rank", False)
