"""gcimpute's Gaussian copula, as a peer on tables of mixed columns."""

import time
import warnings
from contextlib import redirect_stdout

import numpy as np
import pandas as pd

with warnings.catch_warnings():  # Importing it turns every warning into an error.
    from gcimpute.gaussian_copula import GaussianCopula
    from gcimpute.helper_data import load_GSS
    from gcimpute.helper_mask import mask_MCAR

vars(np)["round_"] = np.round  # It uses this name, which NumPy 2 has dropped.


def complete(holed, imputations):
    """Return its completed table, the seconds that took, and some imputations.

    It has no unordered columns, so text goes in as an indicator for each level but the commonest.
    """
    texts = holed.select_dtypes(exclude="number")
    levels = {name: column.value_counts().index for name, column in texts.items()}
    coded = {(name, None): column for name, column in holed.drop(columns=texts.columns).items()}
    for name, column in texts.items():
        coded |= {(name, k): (column == k).where(column.notna()) for k in levels[name][1:]}

    def decoded(array):
        table = pd.DataFrame({name: array[:, j] for j, (name, _) in enumerate(coded)}, holed.index)
        for name, own in levels.items():
            marks = array[:, [column == name for column, _ in coded]]
            table[name] = own[np.insert(marks, 0, 0.5, axis=1).argmax(axis=1)]
        return table

    matrix = np.column_stack([column.astype(float) for column in coded.values()])

    def run(**types):
        start, model = time.perf_counter(), GaussianCopula()
        filled, seconds = model.fit_transform(matrix, **types), time.perf_counter() - start
        return filled, seconds, np.moveaxis(model.sample_imputation(num=imputations), -1, 0)

    try:
        with redirect_stdout(None):
            filled, seconds, drawn = run()
    except ValueError:  # It fails on some of the columns that it takes to be truncated.
        is_ordinal = pd.DataFrame(matrix).nunique() <= 20
        types = {"ordinal": is_ordinal, "continuous": ~is_ordinal}
        filled, seconds, drawn = run(**{k: np.flatnonzero(v).tolist() for k, v in types.items()})
    return decoded(filled), seconds, [decoded(array) for array in drawn]


def general_social_survey():
    """Return the table of its tutorial with that tutorial's holes, and the truth."""
    truth = load_GSS().reset_index(drop=True)
    return pd.DataFrame(mask_MCAR(truth, mask_fraction=0.1, seed=101), columns=truth.columns), truth
