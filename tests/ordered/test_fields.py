"""The densities and the draws of the Markov fields, and the graphs that they are given."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse, stats
from small_models import ring

from pymc_lowrank.data import neighbours
from pymc_lowrank.data.neighbours import read_graph
from pymc_lowrank.graphs.evaluation import Formula
from pymc_lowrank.models import Autoregression, GraphField

TAU, WEIGHTS = np.array([[2.0, 0.7], [0.7, 1.0]]), np.array([0.2, 1, 3, 1, 0.5])


def in_time():
    steps = np.eye(5) - 0.6 * np.eye(5, k=-1) + 0.3 * np.eye(5, k=-3)
    steps[[1, 2], [0, 1]] += 0.3  # Before the start, the second lag is the previous point.
    field = Autoregression.dist([0.6, -0.3], [1, 3], 0.4, TAU, WEIGHTS, shape=(5, 2))
    return field, steps.T * WEIGHTS @ steps


def on_graph():
    roots = np.sqrt(ring(5).sum(axis=1)).clip(1e-9)
    links = ring(5) / roots / roots[:, None]
    return GraphField.dist(ring(5), 0.8, 0.4, TAU, shape=(5, 2)), np.eye(5) - 0.8 * links


@pytest.mark.parametrize("make", [in_time, on_graph])
def test_a_field_is_the_normal_distribution_that_it_claims_to_be(make):
    field, precision = make()
    covariance = np.linalg.inv(np.kron(precision, TAU))
    draws = pm.draw(field, 4000, random_seed=1, mode="FAST_COMPILE").reshape(4000, -1)
    white = (draws - 0.4) @ np.linalg.cholesky(np.kron(precision, TAU))
    np.testing.assert_allclose(white.T @ white / 4000, np.eye(10), atol=0.09)
    density = Formula([pm.logp(field, draws[0].reshape(5, 2))]).one({})
    assert density == pytest.approx(
        stats.multivariate_normal(np.full(10, 0.4), covariance).logpdf(draws[0])
    )


def test_a_graph_is_the_same_in_every_form():
    labels, matrix = pd.Index([*"abcde"]), ring(5)
    first, second = np.nonzero(np.triu(matrix))
    edges = pd.DataFrame({"to": labels[second], "from": labels[first], "w": matrix[first, second]})
    unknown = pd.DataFrame({"to": ["a", "a"], "from": ["a", "stranger"], "w": 1.0})
    forms = [
        matrix,
        sparse.csr_matrix(np.triu(matrix)),
        pd.DataFrame(matrix, labels, labels).iloc[::-1, [2, 0, 1, 4, 3]],
        pd.concat([edges, edges[:2], unknown]),
    ]
    for form in forms:
        np.testing.assert_array_equal(read_graph(form, labels, "graph").matrix().toarray(), matrix)


@pytest.mark.parametrize(
    "graph, problem",
    [
        (np.ones((4, 4)), "5 x 5 adjacency"),
        (-ring(5), "not negative"),
        (np.eye(5), "no edge"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "no edge"),
        (pd.DataFrame(np.ones((2, 4))), "list of edges"),
    ],
)
def test_a_bad_graph_is_refused(graph, problem):
    with pytest.raises(ValueError, match=problem):
        read_graph(graph, range(5), "row_graph")


def test_a_graph_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_CONNECTED", 3)
    with pytest.raises(ValueError, match="connects 4 points"):
        read_graph(ring(5), range(5), "row_graph").tables()
