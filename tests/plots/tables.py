"""Small tables whose reports are known."""

from pathlib import Path

import numpy as np
import pandas as pd

from daskem import families

EXAMPLES = Path(__file__).parents[2] / "examples"
FAITHFUL = pd.read_csv(EXAMPLES / "faithful.csv")
WITH_OUTLIER = pd.concat([FAITHFUL, pd.DataFrame([[3.5, 999]], columns=FAITHFUL.columns)])

_rng = np.random.default_rng(0)
#: Three distant segments of 100 customers, whose churn is exactly 2%, 45% and 9%.
CHURN = pd.DataFrame(
    {
        "noise": _rng.normal(size=300),
        "spend": _rng.normal(np.repeat([20, 50, 90], 100), 2),
        "churn": np.where(np.arange(100) < np.c_[[2, 45, 9]], "yes", "no").ravel(),
    }
)


def churn_family(covariance="full"):
    return families.Product({(0, 1): families.Gaussian(covariance), 2: families.Categorical()})
