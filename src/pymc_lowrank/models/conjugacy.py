"""Recognising the priors whose conditionals have a closed form."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from dataclasses import field as attribute
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from pymc_lowrank.graphs.queries import (
    Dependencies,
    bare,
    is_zero,
    op_of,
    parameters,
    same,
    summands,
)
from pymc_lowrank.models import markov
from pymc_lowrank.models.beta_prime import BetaPrime


@dataclass(eq=False)
class GaussianRows:
    """A variable whose rows are independent normals with one precision: `scale` times `matrix`.

    Their mean is the `known` terms, plus the `regressions`: features times coefficients that are
    Gaussian rows too. No features means an intercept. Rows that are not `wide` are numbers.

    With a `field`, the rows depend on their neighbours. Three of its parts may then be conjugate,
    each in a list of one or none: its `coefficients`, and Gamma variables that multiply the
    precision of each row's innovation or of each series.
    """

    variable: TensorVariable
    wide: bool
    scale: TensorVariable
    matrix: TensorVariable | None
    known: list[TensorVariable] = attribute(default_factory=list)
    regressions: list[tuple[TensorVariable | None, "GaussianRows"]] = attribute(
        default_factory=list
    )
    field: markov.InTime | markov.OnGraph | None = None
    is_component_first: bool = False
    coefficients: list["GaussianRows"] = attribute(default_factory=list)
    step_weights: list[TensorVariable] = attribute(default_factory=list)
    series_weights: list[TensorVariable] = attribute(default_factory=list)

    def walk(self) -> Iterator["GaussianRows"]:
        """Yield these rows and all the coefficients above them."""
        yield self
        for coefficients in [*(own for _, own in self.regressions), *self.coefficients]:
            yield from coefficients.walk()


def gaussian_rows(
    variable: TensorVariable, wide: bool, graph: Dependencies, free: Collection[TensorVariable]
) -> GaussianRows | None:
    """Read a variable as Gaussian rows, with those regressions whose coefficients are `free`."""
    if variable not in free or any(variable.type.broadcastable[:-1] if wide else ()):
        return None
    if graph.is_plain(variable, pm.Normal):
        mean, spread = parameters(variable)
        if spread.ndim > wide or graph.model.rvs_to_transforms[variable]:
            return None
        rows = GaussianRows(variable, wide, spread.astype("float64") ** -2, None)
    elif wide and graph.is_plain(variable, pm.MvNormal):
        mean, spread = parameters(variable)
        if spread.ndim > 2 or graph.model.rvs_to_transforms[variable]:
            return None
        rows = GaussianRows(variable, wide, *split_precision(spread))
    elif variable.ndim == wide + 1 and (found := markov.match(variable, graph)):
        rows, mean = _field_rows(variable, found, graph, free), found.mean
        if rows.scale.ndim > wide:
            return None
    else:
        return None
    others = [rows.scale] if rows.matrix is None else [rows.scale, rows.matrix]
    others += rows.field.routes.values() if rows.field else ()
    terms = summands(mean)
    for position, term in enumerate(terms):
        features, candidate = _split_product(term)
        elsewhere = [*others, *terms[:position], *terms[position + 1 :]]
        coefficients = (
            variable.ndim == wide + 1
            and not (rows.field and rows.field.start)
            and candidate.ndim == wide + (features is not None)
            and (features is None or (features.ndim == 2 and not graph.of([features])))
            and not (wide and candidate.type.broadcastable[-1] > variable.type.broadcastable[-1])
            and graph.children(candidate) == [variable]
            and candidate not in graph.of(elsewhere)
            and gaussian_rows(candidate, wide, graph, free)
        )
        # Components with a Q of their own are regressed one by one.
        is_apart = rows.field and not rows.field.is_shared
        if (
            coefficients
            and not coefficients.field
            and not (is_apart and coefficients.matrix is not None)
        ):
            rows.regressions.append((features, coefficients))
        else:
            rows.known.append(term)
    return rows


def _field_rows(
    variable: TensorVariable, found: markov.Found, graph: Dependencies, free: Collection
) -> GaussianRows:
    one, tau, field = pt.constant(1.0, dtype="float64"), found.tau, found.field
    if tau is None:
        scale, matrix = split_precision(found.covariance)
    else:
        scale, matrix = (one, tau) if tau.ndim == 2 else (tau.astype("float64"), None)
    is_wide = variable.ndim == 2
    rows = GaussianRows(variable, is_wide, scale, matrix, field=field)
    rows.is_component_first = is_wide and found.is_component_first
    parts = [
        found.mean,
        found.covariance if tau is None else tau,
        *field.routes.values(),
        *field.fixed,
    ]

    def is_alone(own: TensorVariable, beside: list[TensorVariable]) -> bool:
        return graph.children(own) == [variable] and own not in graph.of(beside)

    def gamma_factor(product: Any) -> list[TensorVariable]:
        factors = [] if product is None or product.ndim != 1 else markov.factors_of(product)
        rest = [part for part in parts if part is not product]
        return [
            own
            for i, own in enumerate(factors)
            if is_shared_gamma(own, graph, free)
            and own.type.broadcastable == product.type.broadcastable
            and is_alone(own, rest + factors[:i] + factors[i + 1 :])
        ][:1]

    rows.series_weights = gamma_factor(tau)
    if isinstance(field, markov.InTime):
        rows.step_weights, rho = gamma_factor(field.weights), field.rho
        above = gaussian_rows(rho, True, graph, free)
        if above and not above.field and is_alone(rho, [part for part in parts if part is not rho]):
            rows.coefficients = [above]
    return rows


def split_precision(covariance: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Write the inverse of a covariance as a number times a matrix."""
    one = pt.constant(1.0, dtype="float64")
    if type(op_of(covariance)).__name__ != "MatrixInverse":
        return one, pt.linalg.inv(covariance)
    precision = bare(covariance.owner.inputs[0])
    if isinstance(op_of(precision), scalar.Mul):
        number, *rest = sorted(map(bare, precision.owner.inputs), key=lambda part: part.ndim)
        if number.ndim == 0 and len(rest) == 1:
            return number.astype("float64"), rest[0]
    return one, precision


def _split_product(term: TensorVariable) -> tuple[TensorVariable | None, TensorVariable]:
    """Write a term as features @ coefficients, or else as itself with no features."""
    inner = term.owner.inputs[0] if isinstance(op_of(term), DimShuffle) else term
    if inner.owner and len(inner.owner.inputs) == 2:
        features, coefficients = inner.owner.inputs
        if isinstance(op_of(coefficients), DimShuffle):
            coefficients = coefficients.owner.inputs[0]
        if features.ndim == 2 and coefficients.ndim == term.ndim > 0:
            products = (multiply(features, coefficients) for multiply in (pt.matmul, pt.dot))
            if type(op_of(inner)).__name__ == "Dot" and any(same(term, p) for p in products):
                return features, bare(coefficients)
    return None, term


def wisharts(
    rows: list[GaussianRows], graph: Dependencies, free: Collection[TensorVariable]
) -> dict[TensorVariable, list[GaussianRows]]:
    """Find the Wishart variables that are the precision of some of `rows` and nothing else."""
    found = {}
    for matrix in (part.matrix for part in rows):
        if matrix in free and graph.is_plain(matrix, pm.Wishart):
            users = [part for part in rows if part.matrix is matrix]
            others = graph.of(term for part in users for term in (part.scale, *part.known))
            for field in (part.field for part in users if part.field):
                others |= graph.of([*field.routes.values(), *field.fixed])
            if set(graph.children(matrix)) == {u.variable for u in users} and matrix not in others:
                found[matrix] = users
    return found


def normal_wishart_classes(
    rows: TensorVariable,
    weights: TensorVariable,
    means: TensorVariable,
    precisions: TensorVariable,
    graph: Dependencies,
    free: Collection[TensorVariable],
) -> list[TensorVariable]:
    """List a mixture's parameters and its means' closeness, if all are free and conjugate."""
    if not (graph.is_plain(means, pm.MvNormal) and graph.is_plain(precisions, pm.Wishart)):
        return []
    centre, covariance = parameters(means)
    if not isinstance(op_of(covariance), scalar.TrueDiv):
        return []
    inverse, closeness = map(bare, covariance.owner.inputs)
    found = [weights, means, precisions, closeness]
    children = [{rows}, {rows}, {rows, means}, {means}]
    is_usual = (
        all(variable in free for variable in found)
        and same(inverse, pt.linalg.inv(precisions))
        and not closeness.ndim
        and is_zero(centre)
        and parameters(precisions)[1].ndim == 2
        and graph.is_plain(weights, pm.Dirichlet)
        and graph.is_plain(closeness, pm.Gamma)
        and [set(graph.children(variable)) for variable in found] == children
    )
    return found * is_usual


def is_shared_gamma(
    variable: TensorVariable, graph: Dependencies, free: Collection[TensorVariable]
) -> bool:
    """Tell a free vector of Gamma variables with one shape and one rate."""
    return (
        variable in free
        and graph.is_plain(variable, pm.Gamma)
        and variable.ndim == 1
        and not any(parameter.ndim for parameter in parameters(variable))
    )


def is_noise_prior(
    variable: TensorVariable, graph: Dependencies, free: Collection[TensorVariable]
) -> bool:
    """Tell noise levels that are Gamma variables, outright or given a rate for each."""
    if variable in free and graph.is_plain(variable, BetaPrime):
        return variable.ndim == 1 and not parameters(variable)[0].ndim
    return is_shared_gamma(variable, graph, free)


def exponential_rate(variable: TensorVariable) -> TensorVariable:
    """Return the rate of an exponential variable, which PyTensor holds as its reciprocal."""
    (scale,) = parameters(variable)
    is_reciprocal = isinstance(op_of(scale), scalar.Reciprocal)
    return bare(scale.owner.inputs[0]) if is_reciprocal else 1 / scale
