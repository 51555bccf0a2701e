import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import sparse

from pymc_lowrank import models, synthetic
from pymc_lowrank.models.features import new_features

OBS = synthetic.low_rank(30, 12, 2, random_seed=0).train
SIDE = pd.DataFrame(
    {"age": np.arange(30.0) ** 2, "job": list("abc") * 10, "pays": [True, False] * 15}
)


def constants(side=SIDE, **options):
    with pm.Model() as model:
        models.Cells(OBS, 2, row_features=side, **options)
    named = {v.name: (model.named_vars_to_dims[v.name], v.get_value()) for v in model.data_vars}
    return xr.Dataset(named, {"row_feature": list(model.coords["row_feature"])})


def test_features_are_matched_by_label_whatever_their_order_units_and_dtypes():
    messy = SIDE.convert_dtypes().astype({"job": "category"}).assign(age=1e6 * SIDE.age + 5)
    stranger = pd.DataFrame({"age": [1.0], "job": ["z"], "pays": [True]}, index=[99])
    for side in messy.iloc[::-1], pd.concat([SIDE, stranger]), SIDE.astype(object):
        xr.testing.assert_allclose(constants(side).row_features, constants().row_features)


def test_gaps_and_constant_columns_count_as_average():
    side = SIDE.drop(index=3).assign(same=7.0)
    side.loc[5, "job"] = None
    features = constants(side).row_features.to_pandas()
    assert not features.loc[3].any()
    assert not features["same"].any()
    assert features.loc[5, "age"]
    assert not features.loc[5, ["job=a", "job=b", "job=c"]].any()


def test_new_rows_are_encoded_as_the_model_s_own_were():
    data = constants(mask_features=True)
    counts = sparse.csr_array((np.ones(len(OBS)), (OBS.rows, OBS.cols)), OBS.shape)
    encoded = new_features(data, "row", counts[[4, 7]], SIDE.iloc[[4, 7], ::-1])
    np.testing.assert_allclose(encoded, data.row_features[[4, 7]], atol=1e-6)
    with pytest.raises(ValueError, match="no row feature 'aeg'"):
        new_features(data, "row", counts[[4]], pd.DataFrame({"aeg": [1.0]}))


@pytest.mark.parametrize(
    "side, message",
    [
        (SIDE.add_prefix("user ", axis=0), "Unknown row_features label 0"),
        (SIDE.iloc[[0, 0, 1]], "row_features"),
        (SIDE.assign(age=np.inf), "'age' at 0 is infinite"),
        (SIDE.assign(age=[1.5] * 29 + ["old"]), "'age' at 29"),
        (np.ones((29, 2)), "29 unlabelled lines"),
    ],
)
def test_bad_features_are_named(side, message):
    with pytest.raises((ValueError, KeyError), match=message):
        constants(side)
