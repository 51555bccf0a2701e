"""Which sides are in time, with which seasons, and which cells are held out together."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pymc_lowrank as plr
from pymc_lowrank.comparison.folds import Folds
from pymc_lowrank.data.seasons import find_periods
from pymc_lowrank.data.times import clock_of, read_clock
from pymc_lowrank.models.defaults import choose

DAYS = pd.date_range("2021-01-01", periods=60)


def smooth(count=12, length=60, seed=0):
    rng = np.random.default_rng(seed)
    walks = rng.normal(size=(2, length)).cumsum(axis=1)
    return rng.normal(size=(count, 2)) @ walks + 0.3 * rng.normal(size=(count, length))


def time_of(table, **options):
    return choose(plr.Observations.coerce(table), options)[0].time


@pytest.mark.parametrize(
    "labels",
    [
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.to_period("D"),
        DAYS.date,
        pd.CategoricalIndex(DAYS),
        *(
            DAYS.strftime(form)
            for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d %b %Y")
        ),
    ],
)
def test_dates_give_one_clock_however_they_are_written(labels):
    clock = read_clock(pd.Index(labels))
    np.testing.assert_allclose(clock.ticks, np.arange(60))
    assert clock.periods == (1, 7, 365.25)
    noise = np.random.default_rng(0).normal(size=(60, 3))
    assert time_of(pd.DataFrame(noise, labels, [*"abc"])) == "row"
    assert time_of(pd.DataFrame(noise.T, columns=labels)) == "col"


@pytest.mark.parametrize(
    "labels, period",
    [
        (pd.date_range("2001-01-31", periods=40, freq="ME"), 12),
        (pd.period_range("2001", periods=40, freq="Q"), 4),
        (pd.period_range("2001", periods=40, freq="Q").astype(str), 4),
        *(
            (pd.date_range("2001", periods=40, freq="MS").strftime(form), 12)
            for form in ("%b %Y", "%d/%m/%Y", "%m/%d/%Y")
        ),
    ],
)
def test_months_and_quarters_are_evenly_spaced(labels, period):
    clock = read_clock(labels)
    np.testing.assert_allclose(clock.ticks, np.arange(40))
    assert clock.periods == (period,)


def test_a_season_follows_the_wall_clock_when_the_clocks_change():
    hours = pd.date_range("2021-03-26", periods=120, freq="h", tz="Europe/Paris")
    before = read_clock(hours).earlier([1], [(24, 0)])[:, 1]
    assert (hours[before].hour == hours.hour)[25:].all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), min_size=3, max_size=40, unique=True))
def test_every_lag_is_earlier_whatever_the_order_and_the_gaps(days):
    labels, days = DAYS[0] + pd.to_timedelta(days, "D"), np.array(days)
    clock = read_clock(labels)
    week = clock.periods[1]
    table = clock.earlier([1, 2], [(week, further) for further in (-1, 0, 1)])
    assert (table[days.argmin()] == -1).all()
    for day, own in zip(days, table, strict=True):
        if day > days.min():
            assert own.min() >= 0 and days[own].max() == days[own[0]] == days[days < day].max()
        if day - 7 in days[days > days.min()] and week == 7:
            assert days[own[3]] == day - 7


def test_numbers_are_times_only_in_one_quantity_whose_neighbours_are_alike():
    table = smooth()
    assert (time_of(table), time_of(table.T, columns="shared")) == ("col", "row")
    order = np.random.default_rng(0).permutation(60)
    assert time_of(pd.DataFrame(table).iloc[:, order]) == "col"
    assert time_of(table[:, order]) is None
    assert time_of(pd.DataFrame(table, columns=np.arange(60) ** 2)) is None
    assert time_of(table.T, columns="variables") is None
    assert time_of(table, defaults="paper") is None
    assert time_of(table, col_graph=np.ones((60, 60))) is None


@pytest.mark.parametrize("seed", range(10))
def test_sorting_by_the_means_does_not_make_time(seed):
    rng = np.random.default_rng(seed)
    table = plr.synthetic.low_rank(40, 30, 2, noise=0.3, random_seed=seed).matrix
    assert time_of(table + np.sort(rng.normal(0, 2, 30)), columns="shared") is None


def test_rows_that_are_numbered_like_years_need_a_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), range(1950, 1990), [*"abc"])
    assert (time_of(frame), time_of(frame.rename_axis("Year"))) == (None, "row")
    assert time_of(frame.rename_axis("patient")) is None
    assert time_of(frame.set_axis([f"2021-{i:03}" for i in range(40)])) is None
    assert (
        time_of(frame.set_axis(pd.period_range("2001", periods=40, freq="Q").astype(str))) == "row"
    )


@pytest.mark.parametrize("trend", [0, 0.2])
def test_periods_are_found_from_the_values(trend):
    rng, steps = np.random.default_rng(0), np.arange(13 * 5 * 6)
    day, week = rng.normal(size=(8, 13)), np.array([0, 0, 0, 0, 1.0])
    table = day[:, steps % 13] * (1 + week[steps // 13 % 5]) + trend * steps
    data = plr.Observations.from_matrix(table + 0.3 * rng.normal(size=table.shape))
    assert (
        find_periods(data, clock_of(data.col_labels))[: 1 if trend else 2]
        == [13, 65][: 1 if trend else 2]
    )
    plain = plr.Observations.from_matrix(rng.normal(size=table.shape))
    assert find_periods(plain, clock_of(plain.col_labels)) == []


@pytest.fixture
def hourly():
    hours = pd.date_range("2021-01-01", periods=240, freq="h")
    return plr.Observations.from_matrix(pd.DataFrame(smooth(4, 240).T, hours, [*"abcd"]))


@pytest.mark.parametrize("blocks", ["D", 24])
def test_blocks_are_held_out_whole(hourly, blocks):
    rng = np.random.default_rng(0)
    tests = [hourly.split(0.25, 0, blocks=blocks)[1]]
    tests += [Folds.of(hourly, 4, rng, blocks).split(fold)[1] for fold in range(4)]
    for test in tests:
        assert pd.Series(test.rows // 24 * 4 + test.cols).value_counts().tolist() == [24] * 10


def test_a_last_period_is_forecast_from_its_past_alone(hourly):
    train, test = hourly.split(0.1, blocks="last")
    assert (train.rows.max(), test.rows.min(), len(test)) == (215, 216, 96)
    folds = Folds.of(hourly, 3, np.random.default_rng(0), "last")
    spans = [(a.rows.max(), b.rows.min(), b.rows.max()) for a, b in map(folds.split, range(3))]
    assert spans == [(223, 224, 239), (207, 208, 223), (191, 192, 207)]


def test_blocks_that_cannot_be_made_are_refused(hourly):
    with pytest.raises(ValueError, match="if the labels are dates"):
        plr.Observations.from_matrix(smooth()).split(blocks="D")
    with pytest.raises(TypeError, match="must be their number"):
        Folds.of(hourly, [[0, 1]], np.random.default_rng(0), "D")
