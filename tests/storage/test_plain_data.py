import datetime
import decimal
import uuid

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pymc_lowrank.results.storage.plain_data import pack, same, unpack

INDEXES = {
    "range": pd.RangeIndex(3, 12, 3, name="id"),
    "small integers": pd.Index(np.array([3, 1, 2], np.int8)),
    "long": pd.Index(np.arange(1000.0)[::-1]),
    "nullable": pd.Index([1, 2, 3], dtype="Int64"),
    "boolean": pd.Index([True, False]),
    "text": pd.Index(["a/b", "", "é\0\udc80"], dtype=object),
    "str": pd.Index(["10", "9"], name=("a", 1)),
    "mixed": pd.Index([1, "1", 2.5, (1, "a"), b"x", 2**70], tupleize_cols=False),
    "objects": pd.Index([datetime.date(2020, 1, 2), decimal.Decimal("1.10"), uuid.UUID(int=1)]),
    "moments": pd.Index([datetime.datetime(2020, 1, 2), datetime.time(1), pd.Period("2020"), "a"]),
    "dates": pd.date_range("2020-03-28", periods=3, tz="Europe/Paris"),
    "fixed offset": pd.to_datetime(["2020-01-01T00:00+02:00", "2020-01-05T00:00+02:00"]),
    "durations": pd.to_timedelta([1, 2], "h"),
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "intervals": pd.interval_range(0, 3, closed="left"),
    "categories": pd.CategoricalIndex(["b", "a"], ["c", "b", "a"], ordered=True),
    "levels": pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["x", None]),
}
CALENDARS = {
    "holidays": {"freq": pd.offsets.CustomBusinessDay(holidays=["2024-01-03"])},
    "week mask": {"freq": pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue")},
    "date offset": {"freq": pd.DateOffset(months=1)},
    "business hours": {"freq": pd.offsets.BusinessHour(start="08:00")},
    "quarters": {"freq": "2QE-FEB"},
    "dateutil UTC": {"tz": dateutil.tz.tzutc()},
    "dateutil offset": {"tz": dateutil.tz.tzoffset(None, 3600)},
    "dateutil zone": {"tz": "dateutil/Europe/London"},
    "dateutil local": {"tz": dateutil.tz.tzlocal()},
    "named offset": {"tz": datetime.timezone(datetime.timedelta(hours=-7), "PDT")},
}
INDEXES |= {k: pd.date_range("2024-01-02 08:00", periods=30, **v) for k, v in CALENDARS.items()}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_an_index_keeps_its_labels_and_their_types(index):
    back = unpack(pack(index))
    pd.testing.assert_index_equal(back, index, exact=True)
    assert list(map(type, back)) == list(map(type, index))
    if isinstance(index, pd.DatetimeIndex):
        assert back.freq == index.freq and back[0].tzname() == index[0].tzname()


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize("dtype", ["float16", "longdouble", "Sparse[float]", "double[pyarrow]"])
def test_features_of_any_kind_of_float_come_back(dtype, size):
    table = pd.DataFrame({"x": np.arange(size) / 4}).astype(dtype)
    pd.testing.assert_frame_equal(unpack(pack(table)), table)


def test_labels_whose_dtype_has_no_readable_name_come_back_as_values():
    index = pd.Index([decimal.Decimal("1.10")], dtype=pd.ArrowDtype(pyarrow.decimal128(5, 2)))
    assert unpack(pack(index)).tolist() == index.tolist()


def test_a_table_of_features_comes_back_with_its_dtypes_and_gaps():
    table = pd.DataFrame(
        {
            "age": pd.array([1, None], "Int64"),
            "job": pd.Categorical(["a", None]),
            "name": ["x", None],
            3: [0.5, np.nan],
            "seen": pd.to_datetime(["2020-01-01", None]),
        },
        index=["u", "v"],
    )
    pd.testing.assert_frame_equal(unpack(pack(table)), table)


plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(plain)
def test_nested_plain_data_comes_back_unchanged(value):
    assert repr(unpack(pack(value))) == repr(value)


def test_same_tells_values_and_types_apart():
    long = np.arange(1000.0)
    assert same({"a": long}, {"a": long.copy()})
    assert not same({"a": long}, {"a": long + (long == 7)})
    assert not same(1, "1")


def test_code_is_refused_by_name():
    with pytest.raises(TypeError, match="type builtin_function_or_method"):
        pack({"prior": print})
