"""Bayesian matrix completion on PyMC."""
