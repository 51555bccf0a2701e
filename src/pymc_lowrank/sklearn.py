"""An imputer for scikit-learn pipelines. It needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_lowrank._threads import available_cores
from pymc_lowrank.completion import complete

try:
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'The imputer needs scikit-learn: pip install "pymc-lowrank[sklearn]".'
    ) from error

_FLOATS = [np.float64, np.float32]
# Rows completed at a time. Each holds its factors under every posterior draw.
_BATCH = 500


def _cores(n_jobs: int | None) -> int | None:
    """Read `n_jobs` by joblib's rule for negative numbers."""
    if n_jobs is None or n_jobs == -1:
        return None
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0. Use None for all cores.")
    return n_jobs if n_jobs > 0 else max(available_cores() + 1 + n_jobs, 1)


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill missing values with their posterior means under a Bayesian low-rank model.

    `fit` learns the columns' factors. `transform` completes each row from its own observed values,
    so nothing passes between the rows of a test set. Every column is kept, empty ones too.

    Parameters
    ----------
    model, max_rank, draws, tune, chains
        As for `pymc_lowrank.complete`. The model is a name or a function, not a `pm.Model`.
    options : dict, optional
        Any other arguments of `complete`, such as ``{"likelihood": "ordinal"}``.
    n_jobs : int, optional
        Cores to use. None and -1 use all, -2 all but one, and so on. The result does not depend
        on it.
    random_state : int or RandomState, optional

    Attributes
    ----------
    fit_ : Fit
        The draws and the training data, for intervals, diagnostics and multiple imputation.
    rank_ : int

    Examples
    --------
    >>> from pymc_lowrank import synthetic
    >>> made = synthetic.low_rank(80, 12, rank=2, noise=0.1, missing=0.2, random_seed=1)
    >>> imputer = LowRankImputer(random_state=0).fit(made.matrix[:60])
    >>> bool(np.std(imputer.transform(made.matrix[60:]) - made.truth[60:]) < 0.15)
    True
    """

    def __init__(
        self,
        model: Any = "auto",
        max_rank: int | None = None,
        *,
        draws: int | None = None,
        tune: int | None = None,
        chains: int = 2,
        options: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.model = model
        self.max_rank = max_rank
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.options = options
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior given `X`, in which NaN is missing. `y` is ignored."""
        X = validate_data(self, X, dtype=_FLOATS, ensure_all_finite="allow-nan")
        options = {
            "draws": self.draws,
            "tune": self.tune,
            "chains": self.chains,
            "cores": _cores(self.n_jobs),
            "random_seed": check_random_state(self.random_state).randint(2**31 - 1),
            "progressbar": False,
        }
        table = pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None))
        self.fit_ = complete(table, self.model, self.max_rank, **options | (self.options or {}))
        self.rank_ = self.fit_.rank
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of `X` with its missing values filled in."""
        check_is_fitted(self)
        X = validate_data(
            self, X, reset=False, dtype=_FLOATS, ensure_all_finite="allow-nan", copy=True
        )
        incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
        for start in range(0, len(incomplete), _BATCH):
            rows = incomplete[start : start + _BATCH]
            X[rows] = self.fit_.impute_new(X[rows])
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
