from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lowrank.runs import defaults

costs = st.floats(1e-3, 100)
sizes = st.integers(100, 10**9)
seeded = settings(max_examples=200, derandomize=True, deadline=None)


@seeded
@given(costs, sizes, st.integers(1, 10**4))
def test_a_given_number_of_draws_changes_nothing_else_and_is_final(seconds, size, draws):
    usual, fixed = (defaults.plan(seconds, size, None, n, None) for n in (None, draws))
    assert (fixed.tune, fixed.sweeps, fixed.draws) == (usual.tune, usual.sweeps, draws)
    assert not fixed.lengthen(ess=1)


@seeded
@given(costs, sizes, st.floats(0, 1000))
def test_lengthening_uses_odd_sweeps_and_ends_within_the_budget(seconds, size, ess):
    plan = defaults.plan(seconds, size, None, None, None)
    first = total = plan.tune + plan.draws * plan.sweeps
    spacings = [plan.sweeps]
    while plan.lengthen(ess):
        total += plan.draws * plan.sweeps
        spacings.append(plan.sweeps)
    assert all(sweeps % 2 for sweeps in spacings)
    assert spacings == sorted(set(spacings))
    assert total <= max(first, defaults.BUDGET_SECONDS / seconds)
