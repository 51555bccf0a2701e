"""Orthogonal rotations of factors."""

import numpy as np


def nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    """Give the closest matrix with orthonormal columns."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def varimax(loadings: np.ndarray, steps: int = 500) -> np.ndarray:
    """Give the rotation that makes the squared loadings vary most."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(steps):
        turned, before = loadings @ rotation, rotation
        squares = turned * turned
        rotation = nearest_orthogonal(loadings.T @ (turned * (squares - squares.mean(axis=0))))
        if np.abs(rotation - before).max() < 1e-8:
            break
    return rotation
