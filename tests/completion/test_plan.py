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
    assert not fixed.lengthen(draws, ess=1)


@seeded
@given(costs, sizes, st.floats(0, 1000))
def test_lengthening_uses_odd_sweeps_and_ends_within_the_budget(seconds, size, ess):
    plan = defaults.plan(seconds, size, None, None, None)
    first = total = plan.tune + plan.draws * plan.sweeps
    held, sweeps = plan.draws, plan.sweeps
    while plan.lengthen(held, ess):
        assert plan.sweeps in (sweeps, 3 * sweeps)
        held = len(range(0, held, plan.sweeps // sweeps)) + plan.draws
        assert 100 <= held <= plan.keep
        total, sweeps = total + plan.draws * plan.sweeps, plan.sweeps
    assert plan.sweeps % 2
    assert total <= max(first, defaults.BUDGET_SECONDS / seconds)


def test_a_near_miss_gets_a_little_more_and_a_hopeless_run_is_given_up():
    def sweeps_spent(ess_per_sweep):
        plan = defaults.plan(3e-3, 1000, None, None, None)
        held = plan.draws
        while (ess := ess_per_sweep * held * plan.sweeps) < 100:
            sweeps = plan.sweeps
            if not plan.lengthen(held, ess):
                break
            held = len(range(0, held, plan.sweeps // sweeps)) + plan.draws
        return held * plan.sweeps

    assert 1200 == sweeps_spent(0.1) < sweeps_spent(0.08) < 2400
    assert sweeps_spent(0.001) == 1200 < 3600 < sweeps_spent(0.012)
