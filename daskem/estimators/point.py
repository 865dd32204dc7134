"""What maximum-likelihood and MAP mixtures share: weights, noise and fixed parameters."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskem.core import arguments
from daskem.core.checks import read_array
from daskem.core.schema import Schema
from daskem.em.initialization.kmeans import METHODS
from daskem.em.initialization.seeding import EXTRA_SHARE, Seeding
from daskem.errors import ArgumentError
from daskem.estimators.density import DensityEstimator
from daskem.families.base import Family, Fixed
from daskem.families.composite.noise import WithNoise
from daskem.families.fields import check_fixed
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model, has_noise
from daskem.model.weight_rules import Dirichlet, Free, PartlyFixed, WeightRule


class PointEstimator(DensityEstimator):
    weights_init: Any
    weight_concentration_prior: float | None
    noise: bool | float
    fixed: Mapping[str, Any] | None

    @abstractmethod
    def _start(self, schema: Schema) -> tuple[Family[Any, Any], dict[str, Any]]:
        """Return the family for these columns, and the fields that the user gave."""

    @abstractmethod
    def _keep_components(self, family: Any, params: Any) -> None: ...

    @abstractmethod
    def _components(self) -> tuple[Family[Any, Any], Any]:
        """Undo `_keep_components`."""

    def _seeding(self, schema: Schema) -> Seeding:
        family, fields = self._start(schema)
        if not np.array_equal(self.noise, False):
            family = WithNoise(family, self._noise_density()).for_columns(schema)
        weights = self._given_weights(has_noise(family))
        fixed, rule = self._constraints(family, len(schema.names), weights)
        if absent := sorted(fixed.keys() - fields.keys()):
            raise ArgumentError(f"fixed holds {absent[0]!r}, which has no start. Give it one.")
        method = arguments.choice("init_params", self.init_params, METHODS)
        n_init = arguments.integer("n_init", self.n_init, 1)
        return Seeding(family, rule, self._k(), method, n_init, fields, weights, fixed=fixed)

    def _noise_density(self) -> float | None:
        if isinstance(self.noise, int | np.bool_) and self.noise == 1:
            return None
        return arguments.number("noise", self.noise, positive=True, other="True or False")

    def _given_weights(self, noisy: bool) -> Array | None:
        if self.weights_init is None:
            return None
        weights = read_array("weights_init", self.weights_init, (self._k(),))
        if noisy:
            weights *= 1 - EXTRA_SHARE if abs(weights.sum() - 1) < 1e-6 else 1
            weights = np.append(weights, max(1 - weights.sum(), 0))
        return arguments.proportions("weights_init", weights, len(weights))

    def _constraints(
        self, family: Family[Any, Any], n_columns: int, weights: Array | None
    ) -> tuple[Fixed, WeightRule]:
        names = [*family.shapes(self._k(), n_columns), "weights"]
        fixed = {
            name: np.append(mask, False) if has_noise(family) else mask
            for name, mask in arguments.masks("fixed", self.fixed, names, self._k()).items()
        }
        rule: WeightRule = Free()
        if (prior := self.weight_concentration_prior) is not None:
            name = "weight_concentration_prior"
            rule = Dirichlet(arguments.number(name, prior, positive=True, other="None"))
        if (held := fixed.pop("weights", None)) is not None:
            if weights is None:
                raise ArgumentError(
                    "fixed holds 'weights', which have no start. Give weights_init."
                )
            rule = PartlyFixed(rule, held, weights)
        check_fixed(family, {name: mask[: self._k()] for name, mask in fixed.items()})
        return fixed, rule

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        family = model.family
        for name in ("noise_weight_", "noise_box_"):
            self.__dict__.pop(name, None)
        if isinstance(family, WithNoise):
            self.weights_, self.noise_weight_ = self.weights_[:-1], float(self.weights_[-1])
            self.noise_box_, family = family.box, family.family
        self._keep_components(family, model.params)

    def _model(self) -> Model:
        (family, params), weights = self._components(), self.weights_
        if hasattr(self, "noise_box_"):
            box = read_array("noise_box_", self.noise_box_, (2, self._n_columns()))
            family = WithNoise(family, self._noise_density(), box)
            weights = np.append(weights, self.noise_weight_)
        fixed, rule = self._constraints(family, self._n_columns(), weights)
        return Model(family, params, rule, weights, fixed)
