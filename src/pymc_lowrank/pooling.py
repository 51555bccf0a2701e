"""Rubin's rules, which combine an analysis of each of several imputations into one."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pymc_lowrank._checks import check_number, check_share


def pool(
    estimates: Any, variances: Any, *, df: float | None = None, prob: float = 0.95
) -> pd.DataFrame:
    """Pool the results of one analysis of several completed tables, by Rubin's rules.

    Parameters
    ----------
    estimates : sequence
        One entry for each imputation: a number, or an array or Series of several quantities.
    variances : sequence
        Their squared standard errors, in the same form. Covariance matrices will do.
    df : float, optional
        The degrees of freedom that the analysis would have with no holes, such as rows less
        coefficients. By default infinite, which suits a large sample.
    prob : float
        The probability of the confidence interval.

    Returns
    -------
    DataFrame
        A line for each quantity: estimate, se, df (that of Barnard and Rubin, 1999), lower, upper,
        p_value, and missing_information, the share of the variance that is due to the holes.

    Examples
    --------
    >>> pool([1.0, 1.2, 0.8], [0.04, 0.04, 0.04])[["estimate", "se", "df"]].round(3)
       estimate     se     df
    0       1.0  0.306  6.125
    """
    check_share("prob", prob)
    check_number("df", None if df == np.inf else df, optional=True)
    found, spreads = _table(estimates), _table(variances)
    if found.shape != spreads.shape or set(found.columns) != set(spreads.columns):
        is_unlabelled = found.shape == spreads.shape and isinstance(spreads.columns, pd.RangeIndex)
        if not is_unlabelled:
            raise ValueError(
                "estimates and variances must have the same imputations and quantities."
            )
        spreads.columns = found.columns
    if (count := len(found)) < 2:
        raise ValueError(f"Pooling needs at least two imputations, not {count}.")
    if not (
        np.isfinite(found).all(axis=None) and (np.isfinite(spreads) & (spreads >= 0)).all(axis=None)
    ):
        raise ValueError(
            "Every estimate must be finite, and every variance finite and not negative."
        )

    estimate, between = found.mean(), (1 + 1 / count) * found.var()
    total = spreads[found.columns].mean() + between
    share = (between / total).fillna(0.0)
    inverse = share**2 / (count - 1)
    if df is not None and df < np.inf:
        inverse += (df + 3) / ((df + 1) * df * (1 - share))
    freedom, error = 1 / inverse, np.sqrt(total)
    reach = stats.t.ppf((1 + prob) / 2, freedom) * error
    table = {"estimate": estimate, "se": error, "df": freedom}
    table |= {"lower": estimate - reach, "upper": estimate + reach}
    table["p_value"] = 2 * stats.t.sf((estimate / error).abs(), freedom)
    return pd.DataFrame(table | {"missing_information": share})


def _table(given: Any) -> pd.DataFrame:
    """Arrange results as imputations x quantities."""
    if isinstance(given, pd.DataFrame):
        return given.reset_index(drop=True).astype(np.float64)

    def line(entry: Any) -> pd.Series:
        if np.ndim(entry) == 2:
            return pd.Series(np.diag(entry), getattr(entry, "columns", None))
        return entry if isinstance(entry, pd.Series) else pd.Series(np.ravel(entry))

    return pd.DataFrame([line(entry) for entry in given], dtype=np.float64).reset_index(drop=True)
