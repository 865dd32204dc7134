"""Segment simulated customers, from a Parquet table of numbers, counts, amounts and text.

Every column has missing values. docs/guides/mixed-tables.md explains the model.
"""

import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd

from daskem import Mixture, families, priors


def customers(n):
    rng = np.random.default_rng(0)
    segment = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    plans = np.array(["free", "basic", "gold"])
    table = pd.DataFrame(
        {
            "age": rng.normal(np.array([24, 41, 58])[segment], 5),
            "visits": rng.poisson(np.array([9, 2, 5])[segment]),
            "spent": rng.gamma(2, np.array([5, 20, 90])[segment]) * (rng.random(n) > 0.4),
            "plan": plans[np.where(rng.random(n) < 0.8, segment, rng.integers(3, size=n))],
        }
    )
    return table.mask(rng.random(table.shape) < 0.1)


family = families.Product(
    {
        "age": families.Gaussian(),
        "visits": families.Poisson(),
        "spent": families.Hurdle(families.Gamma()),
        "plan": families.Categorical(unseen="missing", prior=priors.Dirichlet()),
    }
)

with tempfile.TemporaryDirectory() as folder:
    dd.from_pandas(customers(200_000), npartitions=8).to_parquet(folder)
    table = dd.read_parquet(folder)
    model = Mixture(family, 3, random_state=0).fit(table)
    labelled = table.map_partitions(lambda part: part.assign(segment=model.predict(part)))
    print(labelled.groupby("segment")[["age", "visits", "spent"]].mean().compute().round(1))

print(f"Shares {model.weights_.round(3)}; segment −1 holds the {model.n_omitted_} blank rows")
print(f"{model.n_incomplete_:,} rows were used although they have missing values")
print(
    pd.DataFrame(
        model.params_.parts[3].probs[0].round(2), columns=model.family_.parts[3][1].levels[0]
    )
)
