"""Warnings that both the samplers and the baselines raise."""


class ConvergenceWarning(UserWarning):
    """A sampler or an optimiser stopped before it had converged."""


class TruncationWarning(UserWarning):
    """The data fills all of a model's components, so its rank may be higher than was found."""
