"""The steps that bring the record of a model from format 1 or 2 to format 3."""

from typing import Any

import numpy as np

from daskem.storage.migrations.format_1_statistics import pool_tied_scatters
from daskem.storage.records import fields_of_all, object_record

# Times its mean, a normal residual's square passes this once in 10,000 times at most (χ²₁).
_UNUSUAL_RESIDUAL = 15.0
# Of a log-density that is nearer to the noise's than this, the stored digits say nothing more.
_MIN_EXCESS_OVER_NOISE = 1e-12


def _pool_statistics(record: dict[str, Any]) -> None:
    """Sum the scatters of any tied covariance in the statistics that `partial_fit` goes on from."""
    fitted = record["fitted"]
    if "statistics_" in fitted:
        covariance = record["settings"].get("covariance_type")
        gaussian = object_record("family.Gaussian", {"covariance": covariance})
        pool_tied_scatters(fitted["statistics_"], fitted.get("family_", gaussian))


def _add_effective_size(record: dict[str, Any]) -> None:
    """Add the number of observations: the sum of whole weights, or else the rows that counted."""
    fitted = record["fitted"]
    if "n_rows_" in fitted:
        n_counted = fitted["n_rows_"] - fitted["n_omitted_"]
        weight = fitted.get("total_weight_", n_counted)
        fitted["effective_size_"] = weight if weight == round(weight) else n_counted


def _add_invalid_counts(record: dict[str, Any]) -> None:
    """Add that the training rows had no invalid values, since any would have been an error."""
    fitted = record["fitted"]
    if "n_rows_" in fitted:
        fitted["n_invalid_"] = np.zeros(fitted["n_features_in_"], np.int64)
        fitted["n_invalid_rows_"] = 0


def _take_noise_off_quantiles(record: dict[str, Any]) -> None:
    """Take a noise component's constant density off the quantiles of the log-density."""
    fitted = record["fitted"]
    if "score_quantiles_" not in fitted or not fitted.get("noise_weight_"):
        return
    noise = record["settings"]["noise"]
    widths = np.diff(fitted["noise_box_"], axis=0)
    log_density = -np.log(widths[widths > 0]).sum() if noise is True else np.log(noise)
    log_noise = np.log(fitted["noise_weight_"]) + log_density
    excess = np.maximum(fitted["score_quantiles_"] - log_noise, _MIN_EXCESS_OVER_NOISE)
    fitted["score_quantiles_"] = log_noise + excess + np.log(-np.expm1(-excess))


def _add_residual_allowance(record: dict[str, Any]) -> None:
    """Set each PCA's `residual_allowance`, so that only unusual residuals add to a score.

    The stored quantiles were measured without any residuals.
    """
    for pca in fields_of_all(record["fitted"].get("preprocess_"), "step.PCA"):
        pca["residual_allowance"] = _UNUSUAL_RESIDUAL


STEPS = (
    _pool_statistics,
    _add_effective_size,
    _add_invalid_counts,
    _take_noise_off_quantiles,
    _add_residual_allowance,
)
