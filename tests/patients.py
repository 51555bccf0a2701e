"""A made-up clinical table, with a column of every kind that people have."""

import numpy as np
import pandas as pd

STAGES = pd.CategoricalDtype(["mild", "moderate", "severe"], ordered=True)
LEFT_OUT = ["patient_id", "notes", "visit", "year"]


def patients(rows=240, missing=0.15, seed=0):
    """Return the table with holes, and whole."""
    rng = np.random.default_rng(seed)
    ill, size = rng.normal(size=(2, rows))

    def noisy(signal, noise=0.5):
        return signal + noise * rng.normal(size=rows)

    whole = pd.DataFrame(
        {
            "patient_id": 1000 + rng.permutation(rows),
            "weight": 75 + 12 * noisy(size),
            "bilirubin": np.exp(noisy(ill)),
            "cost": np.maximum(np.exp(noisy(ill + size / 2)) - 0.8, 0) * 900,
            "visits": pd.array(rng.poisson(np.exp(2 + ill / 2)), "Int64"),
            "sex": np.where(noisy(size) > 0, "male", "female"),
            "smoker": pd.array(noisy(ill) > 0.5, "boolean"),
            "stage": pd.cut(noisy(ill), [-np.inf, -0.4, 0.7, np.inf], labels=STAGES.categories),
            "ward": np.array(["east", "north", "west"])[
                np.argmax([noisy(ill), noisy(size), noisy(-ill)], 0)
            ],
            "notes": [f"seen by team {i}" for i in range(rows)],
            "visit": pd.date_range("2024-01-01", periods=rows),
            "year": 2024,
        },
        [f"p{i}" for i in range(rows)],
    )
    holes = (rng.random(whole.shape) < missing) & ~whole.columns.isin(LEFT_OUT)
    return whole.mask(holes), whole
