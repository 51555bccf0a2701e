"""Models are built in double precision, whatever PyTensor's `floatX` is.

The sampler's sums of squares, and the unit ball's transform, lose too many digits in single
precision. The row kernel and the stored factors use it where it is safe.
"""

from contextlib import AbstractContextManager, nullcontext

import pytensor


def double_precision() -> AbstractContextManager:
    """Set `floatX` to float64 for a block."""
    is_double = pytensor.config.floatX == "float64"
    return nullcontext() if is_double else pytensor.config.change_flags(floatX="float64")


def require_double_precision() -> None:
    """Refuse to start a model in single precision."""
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"A low-rank model needs floatX='float64', and PyTensor is set to "
            f"{pytensor.config.floatX!r}. Build and sample it inside "
            "`with pytensor.config.change_flags(floatX='float64'):`, or use `complete`, which "
            "does that for a model's name or a function that builds one."
        )
