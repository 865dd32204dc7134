"""A table of numbers, counts and text, with missing values."""

import numpy as np
import pandas as pd


def table(n=3000):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=n)
    frame = pd.DataFrame(
        {
            "town": np.where(labels, rng.choice(["Oslo", "Åre"], n), rng.choice(["Oslo", "1"], n)),
            "age": rng.normal(30 + 25 * labels, 4),
            "plan": pd.Categorical(np.where(labels ^ (rng.random(n) < 0.1), "gold", "free")),
            "spent": rng.lognormal(3 * labels) * (rng.random(n) < 0.6),
            "visits": rng.poisson(1 + 6 * labels),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1), labels
