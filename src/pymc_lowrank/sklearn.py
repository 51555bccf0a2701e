"""An imputer for scikit-learn pipelines. It needs the `sklearn` extra."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from pymc_lowrank._threads import available_cores
from pymc_lowrank._warnings import DataWarning
from pymc_lowrank.completion import complete
from pymc_lowrank.data.frames import as_pandas, backend, from_pandas
from pymc_lowrank.data.notices import STAY_MISSING
from pymc_lowrank.runs.model_choice import name_of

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


def _is_mixed(table: Any) -> bool:
    """Tell a frame that holds more than numbers."""
    return isinstance(table, pd.DataFrame) and any(
        dtype.kind not in "iuf" for dtype in table.dtypes
    )


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill holes with their posterior means, or likeliest levels, under a low-rank model.

    `fit` learns the columns' factors. `transform` completes each row from its own observed values,
    so nothing passes between the rows of a test set. Every column is kept. One that is not
    modelled, such as an ID, is filled with its commonest value, or with 0 if it had none.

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

    def _read(self, X: Any, reset: bool) -> pd.DataFrame:
        """Check a table as scikit-learn does. One with more than numbers keeps its dtypes."""
        frame = as_pandas(X)
        if _is_mixed(frame) or (not reset and self._is_mixed):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = pd.DataFrame(frame).reset_index(drop=True)
        else:
            frame = pd.DataFrame(
                validate_data(self, X, reset=reset, dtype=_FLOATS, ensure_all_finite="allow-nan")
            )
        return frame.set_axis(
            getattr(self, "feature_names_in_", range(frame.shape[1])), axis="columns"
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior given `X`, in which NaN is missing. `y` is ignored."""
        table = self._read(X, reset=True)
        options = {
            "draws": self.draws,
            "tune": self.tune,
            "chains": self.chains,
            "cores": _cores(self.n_jobs),
            "random_seed": check_random_state(self.random_state).randint(2**31 - 1),
            "progressbar": False,
        }
        if name_of(self.model):  # A pipeline's rows are samples, in no order that `transform` sees.
            options["time"] = None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", STAY_MISSING, DataWarning)
            self.fit_ = complete(table, self.model, self.max_rank, **options | (self.options or {}))
        self.rank_, self._is_mixed = self.fit_.rank, _is_mixed(table)
        left_out = table.loc[:, self.fit_.columns["family"].isna().to_numpy()]
        self._commonest = {
            label: column.value_counts().index[0] if column.notna().any() else 0
            for label, column in left_out.items()
        }
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of `X` with its missing values filled in.

        It is an array if all columns are numbers, and otherwise a table like `X`.
        """
        check_is_fitted(self)
        table = self._read(X, reset=False)
        batches = (table[start : start + _BATCH] for start in range(0, len(table), _BATCH))
        filled = pd.concat([self._complete(batch) for batch in batches])
        if not self._is_mixed:
            return filled.to_numpy(table.dtypes.iloc[0] if not _is_mixed(table) else np.float64)
        if library := backend(X):
            return from_pandas(filled, library)
        return filled.set_axis(X.index) if isinstance(X, pd.DataFrame) else filled.to_numpy()

    def _complete(self, batch: pd.DataFrame) -> pd.DataFrame:
        filled = self.fit_.impute_new(batch) if batch.isna().any(axis=None) else batch.copy()
        for label, value in self._commonest.items():
            if (column := filled[label]).hasnans:
                entries = column.astype(object).where(column.notna(), value)
                is_known = not hasattr(column, "cat") or value in column.cat.categories
                filled[label] = (
                    entries.astype(column.dtype)
                    if column.notna().any() and is_known
                    else entries.infer_objects()
                )
        return filled

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
