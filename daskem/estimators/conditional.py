"""What a fitted Gaussian mixture says of some columns, given others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskem.core import arguments
from daskem.core.matrices import gram
from daskem.core.rows import Rows
from daskem.core.schema import Schema, are_positions
from daskem.core.spellings import Lookup
from daskem.engine.row_maps import Output
from daskem.errors import ArgumentError
from daskem.estimators.density import DensityEstimator
from daskem.families.elliptical.base import GaussianParams
from daskem.families.elliptical.decomposed import STRUCTURES
from daskem.families.elliptical.gaussian import Gaussian
from daskem.inputs.cubes import is_xarray
from daskem.inputs.frames import as_frame
from daskem.inputs.identifiers import is_named_like_identifier
from daskem.inputs.tables import as_table, column_labels
from daskem.io.file_table import FileTable
from daskem.kernels import missing_value_kernels
from daskem.kernels.arrays import Array, to_device_of, to_host
from daskem.model import conditioning
from daskem.model.conditioning import ConditionalGaussians
from daskem.model.mixture import Model, as_tile
from daskem.model.weight_rules import Free
from daskem.workflows.tables.columns import matched_positions, model_labels, model_schema
from daskem.workflows.tables.inputs import opened

if TYPE_CHECKING:
    from daskem.estimators.gaussian_mixture import GaussianMixture


@dataclass(frozen=True)
class Conditional:
    """For each row, the Gaussian mixture of the other r columns. Arrays are lazy if the rows are.

    Attributes
    ----------
    columns : list
        Those columns' labels or positions.
    mean, variance : array, (n_rows, r)
        The regression, and the uncertainty about it.
    weights : array, (n_rows, K)
    means : array, (n_rows, K, r)
    covariances : array, (K, r, r)
        The same for all rows.
    """

    columns: list[str | int]
    _given: "GaussianMixture"
    _rows: Any
    _regression: ConditionalGaussians

    def _map(self, method: Callable[..., Array], *shape: int) -> Array:
        compute = partial(_regressed, partial(method, self._regression))
        return self._given._map(Output("condition", compute, np.float64, shape), self._rows)

    @cached_property
    def mean(self) -> Array:
        return self._map(ConditionalGaussians.mean, len(self.columns))

    @cached_property
    def variance(self) -> Array:
        return self._map(ConditionalGaussians.variance, len(self.columns))

    @cached_property
    def weights(self) -> Array:
        return self._given.predict_proba(self._rows)

    @cached_property
    def means(self) -> Array:
        return self._map(ConditionalGaussians.component_means, *self._regression.means.shape)

    @property
    def covariances(self) -> Array:
        return self._regression.covariances


class GaussianEstimator(DensityEstimator):
    """`marginal`, `condition` and `impute` use the Gaussian components, and leave any noise out."""

    covariance_type: str
    reg_covar: Any

    def _gaussian(self) -> Gaussian:
        kind = arguments.choice("covariance_type", self.covariance_type, STRUCTURES)
        return Gaussian(kind, self.reg_covar)

    def _description(self) -> str:
        return f"Gaussian mixture ({self.covariance_type})"

    def _keep_gaussians(self, params: GaussianParams) -> None:
        structure = self._gaussian().structure
        self.means_, self.covariances_ = params.means, params.covariances
        self.precisions_cholesky_ = params.precisions_cholesky
        factors = structure.stack(params.precisions_cholesky)
        self.precisions_ = structure.public(gram(factors))

    def _gaussians(self) -> Model:
        """Return the Gaussian components alone."""
        check_is_fitted(self)
        params = GaussianParams(self.means_, self.covariances_, self.precisions_cholesky_)
        return Model(self._gaussian(), params, Free(), Free().maximize(self.weights_))

    def _unprepared(self) -> Model:
        if self._steps():
            raise ArgumentError(
                "marginal, condition and impute need a model of the data's own columns. Fit it "
                "without preprocess: a Gaussian mixture needs no standardisation."
            )
        return self._gaussians()

    def _n_columns(self) -> int:
        return int(self.means_.shape[1])  # as in scikit-learn, attributes set by hand are a model

    def _positions(self, columns: Any) -> tuple[list[int], Schema]:
        schema = model_schema(self)
        several = np.iterable(columns) and not isinstance(columns, str)
        chosen = schema.find_all(list(columns) if several else [columns])
        if not chosen or len(set(chosen)) < len(chosen):
            raise ArgumentError(f"columns must name one or more, each once, but got {columns!r}.")
        return chosen, schema

    def marginal(self, columns: Sequence[str | int]) -> "GaussianMixture":
        """Return the fitted mixture of some columns, given by label or position, in that order."""
        from daskem.estimators.gaussian_mixture import GaussianMixture

        model = self._unprepared()
        kept, _ = self._positions(columns)
        family, params = conditioning.marginal(self._gaussian(), model.params, kept)
        shared = {name: getattr(self, name) for name in ("random_state", "missing", "device")}
        part = GaussianMixture(model.n_components, covariance_type=family.covariance, **shared)
        part.weights_, part.n_features_in_ = model.weights, len(kept)
        part._keep_gaussians(params)
        if hasattr(self, "feature_names_in_"):
            part.feature_names_in_ = self.feature_names_in_[kept]
        if hasattr(self, "column_labels_"):
            part.column_labels_ = [self.column_labels_[j] for j in kept]
        return part

    def condition(self, X: Any, columns: Sequence[str | int] | None = None) -> Conditional:
        """Return the distribution of the other columns for each row of X: mixture regression.

        X holds only the given `columns`, which a DataFrame names by itself. A row with a missing
        value gets NaN; `impute` takes such rows.
        """
        model, X = self._unprepared(), as_frame(opened(X))
        labels = X.columns if isinstance(X, FileTable) else column_labels(X)
        if not labels:
            as_table(X)  # refuses a 1-D X by its shape
        if columns is None:
            # An identifier that the fit left out may still be there.
            known = Lookup(model_labels(self))
            columns = [c for c in labels if known.find(c) or not is_named_like_identifier(c)]
        given, schema = self._positions(columns)
        others = [name for j, name in enumerate(schema.labels or schema.names) if j not in given]
        if not others:
            raise ArgumentError("All columns are given. Leave out those to be predicted.")
        part = self.marginal(columns).set_params(
            missing="raise" if self.missing == "raise" else "omit"
        )
        if not labels or (are_positions(labels) and len(labels) == len(given)):
            vars(part).pop("feature_names_in_", None)
            vars(part).pop("column_labels_", None)
        elif not model_labels(self) and set(labels) == set(given):
            part.column_labels_ = given  # the table is labelled with the model's positions
        part._table(X)
        return Conditional(
            others, part, X, ConditionalGaussians.of(self._gaussian(), model.params, given)
        )

    def impute(self, X: Any) -> Array:
        """Return X with each NaN replaced by its expectation given the row. Lazy if X is.

        Of a DataFrame it returns the model's columns, in the order in which that has them.
        """
        X = as_frame(X)
        model = self._unprepared()
        output = Output("impute", _imputed, np.float64, (self._n_columns(),), None, ("feature",))
        filled = self._map(output, X, model, missing="marginalize")
        is_cube = self.feature_dims is not None or hasattr(self, "feature_layout_")
        positions = None if is_cube and is_xarray(X) else matched_positions(X, self)
        if positions is None or positions == sorted(positions):
            return filled
        return filled[:, np.argsort(positions)]


def _regressed(method: Callable[..., Array], model: Model, rows: Rows) -> tuple[Array, Array]:
    scores, resp = model.posterior(rows)
    return scores, to_device_of(scores, method(to_host(as_tile(model.family, rows)), to_host(resp)))


def _imputed(model: Model, rows: Rows) -> tuple[Array, Array]:
    scores, resp = model.posterior(rows)
    normals = missing_value_kernels(model.params.means, model.family.factors(model.params))  # type: ignore[attr-defined]
    return scores, to_device_of(
        scores, normals.filled(to_host(as_tile(model.family, rows)), to_host(resp))
    )
