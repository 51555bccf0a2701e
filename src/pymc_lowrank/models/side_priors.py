"""The priors on one side's factors that the Gibbs step knows. Each side may have any kind."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import pymc as pm
from pytensor.tensor import TensorVariable

from pymc_lowrank.graphs.queries import Dependencies, is_zero, op_of, parameters, same
from pymc_lowrank.models import conjugacy, formulas
from pymc_lowrank.models.conjugacy import GaussianRows
from pymc_lowrank.models.formulas import Axis
from pymc_lowrank.models.markov import InTime
from pymc_lowrank.models.unit_ball import UnitBall

# The end of the kind of a side whose rows are an autoregression.
IN_TIME = " in time"


@dataclass
class SidePrior(ABC):
    """A prior on the factors, as found in a graph. `inference.gibbs.sides` has its update.

    Attributes
    ----------
    axis : Axis
    variable : TensorVariable
        The free variable behind the factors.
    """

    axis: Axis
    variable: TensorVariable

    @classmethod
    @abstractmethod
    def match(cls, graph: Dependencies, axis: Axis, free: Collection[Any]) -> Self | None:
        """Recognise this prior on one side of a model."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its name in a trace's description."""

    @abstractmethod
    def new_rows(self, model: pm.Model) -> dict[str, TensorVariable]:
        """Give whichever of a new row's prior "mean", "coef" and "precision" the model defines."""


@dataclass
class BallFactors(SidePrior):
    """Each component is uniform on the unit ball, which it may share with its coefficients."""

    kind = "ball"

    @classmethod
    def match(cls, graph: Dependencies, axis: Axis, free: Collection[Any]) -> Self | None:
        """Recognise a `UnitBall`, or one that is split as `factors.ball` splits it."""
        model, name = graph.model, axis.factors
        if f"{name}_ball" in model.named_vars:
            if not same(model[name], formulas.ball_with_features(model, axis)[0]):
                return None
            name = f"{name}_ball"
        is_ball = graph.is_plain(model[name], UnitBall) and formulas.is_component_first(model, name)
        return cls(axis, model[name]) if is_ball else None

    @property
    def has_features(self) -> bool:
        """Whether a regression's coefficients share the ball."""
        return self.variable.name != self.axis.factors

    def new_rows(self, model: pm.Model) -> dict[str, TensorVariable]:
        """Give only the regression, since the ball has no room for one more row."""
        return {"coef": model[f"{self.axis.factors}_coef"]} if self.has_features else {}


@dataclass
class GaussianFactors(SidePrior):
    """The rows are normals with one precision: independent, or a Markov field."""

    rows: GaussianRows

    @classmethod
    def match(cls, graph: Dependencies, axis: Axis, free: Collection[Any]) -> Self | None:
        """Recognise a `Normal`, an `MvNormal`, or one of the fields that `markov` knows."""
        rows = conjugacy.gaussian_rows(graph.model[axis.factors], True, graph, free)
        if rows and set(graph.children(rows.variable)) & set(graph.model.potentials):
            return None
        is_first = formulas.is_component_first(graph.model, axis.factors)
        return (
            cls(axis, rows.variable, rows) if rows and rows.is_component_first == is_first else None
        )

    @property
    def kind(self) -> str:
        """Tell the priors that treat the components differently when the rank is read."""
        if self.rows.matrix is None:
            kind = "diagonal normal" if self.rows.scale.ndim else "isotropic normal"
        else:
            is_wishart = isinstance(op_of(self.rows.matrix), pm.Wishart.rv_type)
            kind = "normal-wishart" if is_wishart else "multivariate normal"
        return kind + IN_TIME * isinstance(self.rows.field, InTime)

    def new_rows(self, model: pm.Model) -> dict[str, TensorVariable]:
        """Give the mean, and the precision if it is a matrix and nothing of the mean is unknown."""
        found, is_whole = mean_of_new_rows(self.rows, model, self.axis)
        if (
            is_whole
            and not self.kind.endswith(IN_TIME)
            and (matrix := self.rows.matrix) is not None
        ):
            is_one = getattr(self.rows.scale, "data", None) == 1
            found["precision"] = matrix if is_one else self.rows.scale * matrix
        return found


@dataclass
class MixtureFactors(SidePrior):
    """Each row is from one of some multivariate normals: a `pm.Mixture` of one batched `MvNormal`.

    Attributes
    ----------
    weights, means, precisions : TensorVariable
        With the classes on their first axis.
    conjugate : list
        The weights, means, precisions and the means' closeness, if their priors are conjugate.
    """

    weights: TensorVariable
    means: TensorVariable
    precisions: TensorVariable
    conjugate: list[TensorVariable]

    kind = "mixture"

    @classmethod
    def match(cls, graph: Dependencies, axis: Axis, free: Collection[Any]) -> Self | None:
        """Recognise the mixture, and the priors above it that `factors.classes` makes."""
        variable = graph.model[axis.factors]
        if not graph.is_plain(variable, pm.Mixture) or formulas.is_component_first(
            graph.model, axis.factors
        ):
            return None
        weights, component, *others = parameters(variable)
        if others or not isinstance(op_of(component), pm.MvNormal.rv_type):
            return None
        means, covariances = parameters(component)
        if (weights.ndim, means.ndim, covariances.ndim) != (1, 2, 3):
            return None
        scale, precisions = conjugacy.split_precision(covariances)
        precisions = precisions if getattr(scale, "data", None) == 1 else scale * precisions
        found = conjugacy.normal_wishart_classes(variable, weights, means, precisions, graph, free)
        return cls(axis, variable, weights, means, precisions, found)

    def new_rows(self, model: pm.Model) -> dict[str, TensorVariable]:
        """Give the classes' weights, means and precisions."""
        return {
            "class_weights": self.weights,
            "class_mean": self.means,
            "class_precision": self.precisions,
        }


def mean_of_new_rows(
    rows: GaussianRows, model: pm.Model, axis: Axis
) -> tuple[dict[str, TensorVariable], bool]:
    """Give the "mean" that all rows share and the "coef" of their features, and if that is all."""
    terms = [term for term in rows.known if not is_zero(term)]
    shared = [term for term in terms if term.ndim <= rows.wide]
    found, is_whole = {}, len(shared) == len(terms)
    for features, coefficients in rows.regressions:
        if features is None:
            shared.append(coefficients.variable)
        elif features is model.named_vars.get(f"{axis.dim}_features"):
            found["coef"] = coefficients.variable
        else:
            is_whole = False
    return found | ({"mean": sum(shared[1:], shared[0])} if shared else {}), is_whole
