"""Fill in a regression's missing responses, such as the visits that a patient has missed."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from daskem.core.rows import Rows
from daskem.families.capabilities import Uniforms
from daskem.families.regression.family import Regression
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model


def with_missing_responses(model: Model) -> Model:
    """Return a mixture of regressions that takes rows without a response, or any other as it is."""
    family = model.family
    if type(family) is not Regression:
        return model
    settings = {field.name: getattr(family, field.name) for field in fields(family) if field.init}
    return replace(model, family=_ImputingRegression(**settings))


class _ImputingRegression(Regression):
    """A regression that marginalizes a missing response, which a fit never has to."""

    def log_density(self, params: Any, rows: Rows) -> Array:
        """Return each row's log-density, (n, K), which is 0 if it has no response."""
        is_missing = np.isnan(rows.values)
        logs = super().log_density(params, rows.with_values(np.where(is_missing, 0, rows.values)))
        return np.where(is_missing, 0.0, logs)

    def impute(self, params: Any, rows: Rows, resp: Array) -> Array:
        """Return the responses, (n, 1), with each NaN replaced by its expectation under `resp`."""
        means = (resp * self.expected_responses(params, rows)).sum(axis=1, keepdims=True)
        return np.where(np.isnan(rows.values), rows.roles.get("trials", 1) * means, rows.values)

    def sample_missing(self, params: Any, rows: Rows, labels: Array, uniforms: Uniforms) -> Array:
        """Return the responses, (n, 1), with each NaN drawn from its component in `labels`."""
        from scipy import stats  # which is slow to import

        means = self._means_under(params, rows, labels)
        distributions = {
            "gaussian": lambda: stats.norm(means, np.sqrt(params.variances[labels, None])),
            "poisson": lambda: stats.poisson(means),
            "binomial": lambda: stats.binom(rows.roles.get("trials", 1), means),
        }
        drawn = distributions[self.distribution]().ppf(uniforms(1))
        return np.where(np.isnan(rows.values), drawn, rows.values)
