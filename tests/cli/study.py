"""A small study with a column for each kind of model, and two classes of patients."""

import numpy as np
import pandas as pd

import daskem

ITEMS = ["q0", "q1", "q2"]


def _draw(n=240):
    rng = np.random.default_rng(0)
    patient = rng.integers(60, size=n)
    is_ill = patient % 2
    dose, site = rng.uniform(0, 10, n), rng.choice(["north", "south"], n)
    life = np.where(is_ill, 2 * rng.weibull(2, n), 30 * rng.weibull(3, n))
    end = rng.uniform(10, 60, n)
    says_yes = rng.random((3, n)) < np.where(is_ill, 0.85, 0.15)
    columns = {
        "patient": [f"p{i}" for i in patient],
        "age": 40 + patient * 7 % 30 + 8 * is_ill,
        "stage": 1 + patient % 3,
        "w": 1 + patient % 4 // 2,
        "dose": dose,
        "site": site,
        "effect": rng.normal(np.where(is_ill, 2, -1) * dose + 3 * (site == "south")),
        "time": np.minimum(life, end),
        "died": (life <= end).astype(int),
        "claims": rng.poisson(np.where(is_ill, 12, 3)) * (rng.random(n) > 0.3),
        **dict(zip(ITEMS, np.where(says_yes, "yes", "no"), strict=True)),
        "spent": rng.normal(is_ill),
    }
    return pd.DataFrame(columns).round(3)


STUDY = _draw()
FIT = "fit study.csv -k 2 --seed 0 --no-search --out model.npz"


def saved(family, columns=None, k=2, weights=None, **settings):
    """Fit a model in Python, and leave it in model.npz beside study.csv."""
    STUDY.to_csv("study.csv", index=False)
    model = daskem.Mixture(family, k, random_state=0, search=False, **settings)
    model.fit(STUDY[columns] if columns else STUDY, sample_weight=weights).save("model.npz")
    return model
