"""The package's warnings."""

import os
import warnings


class ConvergenceWarning(UserWarning):
    """A sampler or an optimiser stopped before it had converged."""


class TruncationWarning(UserWarning):
    """The data fills all of a model's components, so its rank may be higher than was found."""


class DataWarning(UserWarning):
    """Some cells, columns or labels look wrong. The message names them, and what to do."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line of the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
