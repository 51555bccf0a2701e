"""Warnings that both the samplers and the baselines raise."""


class ConvergenceWarning(UserWarning):
    """A sampler or an optimiser stopped before it had converged."""
