"""Estimates of how a mixture's likelihood changes if some of its components are replaced.

A new component is described by a column of responsibilities, and the family starts it afresh from
those. So this needs nothing of a family beyond `initial` and `log_density`.
"""

from typing import Any

import numpy as np

from daskem.em.initialization.race import Race
from daskem.em.initialization.seeding import initial_params
from daskem.families import capabilities
from daskem.kernels.arrays import Array
from daskem.model.mixture import Model, as_family_input
from daskem.passes.samples.weighted import WeightedSample

# In units of the score. Hard k-means is softened so far, since the estimates need shared rows.
_MIN_TEMPERATURE = 0.3
MIN_RESP = 1e-12  # added to all, so that a family need not cope with an empty cluster
_MIN_REMAINDER = 1e-9  # of a row's density; if the other components hold less, that is rounding
_MAX_EXPONENT = 300  # beyond it, exp overflows or crawls through denormal numbers


class RefittedMixture:
    """A model on some rows, with each component started afresh from its responsibilities.

    New components can only be had in that way, so the present ones are too, for a fair comparison.

    Attributes
    ----------
    resp : (n, K), the model's responsibilities, without those of a noise component
    weighted_resp : (n, K), the same times the rows' weights
    noise_counts : the weight of the noise component's rows, (1,), or (0,) if there is none
    joint : (n, K), ln π_k p(x | θ_k) under the refitted components, over the temperature
    row_scores : (n, 1), each row's log-density under the refitted mixture
    shares : (n, K), the share of each row's density that each refitted component gives
    """

    def __init__(self, model: Model, sample: WeightedSample, race: Race) -> None:
        k = model.n_regular
        self.model = model
        self.scorer = race.scorer
        self._race = race
        self.weights = sample.weights
        self.unit = capabilities.score_unit(model.family)
        #: Whether the mixing weights are fitted. In k-means they are all equal.
        self.has_free_weights = model.rule.n_parameters(2) > 0
        self._temperature = max(model.temperature, _MIN_TEMPERATURE * self.unit)
        self._variances = sample.variances
        self._rows = as_family_input(model.family, sample.rows)

        _, resp = model.posterior(sample.rows)
        resp = np.asfortranarray(resp)  # since all that follows works on its columns
        self.resp = resp[:, :k]
        self.weighted_resp = self.resp * self.weights[:, None]
        self.noise_counts = self.weights @ resp[:, k:]
        self._clusters = sample.clustered(self.resp.argmax(axis=1))

        self.joint = self.joint_of(self.resp)
        all_joint = self.joint
        if model.noise:
            all_joint = np.hstack([self.joint, model.joint(sample.rows)[:, k:]])
        largest = all_joint.max(axis=1, keepdims=True)
        self.row_scores = largest + np.log(safe_exp(all_joint - largest).sum(axis=1, keepdims=True))
        self.shares = safe_exp(self.joint - self.row_scores)

    def params_of(self, family: Any, resp: Array) -> Any:
        """Return the parameters of a new component for each column of `resp`, (n, m)."""
        rows = self._clusters.view(self.model.family.row_roles)
        return initial_params(family, rows, self._clusters.weights, resp=resp + MIN_RESP)

    def joint_of(self, resp: Array) -> Array:
        """Return ln π p(x | θ), over the temperature, of the component from each column, (n, m)."""
        family: Any = self.model.family
        if len(resp) == len(self.scorer.sample.rows):
            family = self._race.family_on_sample(self.model, resp.shape[1])
        params = self.params_of(family, resp)
        joint = family.log_density(params, self._rows)[:, : resp.shape[1]]
        joint = joint - capabilities.rounding_gains(family, params)
        if self.has_free_weights:
            joint = joint + np.log(self.weights @ resp / self.weights.sum() + 1e-300)
        return np.asfortranarray(joint / self._temperature)

    def gain_of_replacing(self, removed_shares: Array, *added_joints: Array) -> Array:
        """Return the gain in log-likelihood from each of K replacements, made alone, (K,).

        Replacement k takes column k of `removed_shares`, (n, K), out of each row's density, and
        adds the component in column k of each of the `added_joints`.
        """
        density_ratios = np.where(removed_shares < 1 - _MIN_REMAINDER, 1 - removed_shares, 0.0)
        for joint in added_joints:
            density_ratios += safe_exp(joint - self.row_scores)
        gains = (self._temperature * self.weights) @ np.log(density_ratios)
        return np.nan_to_num(gains, nan=-np.inf)

    def overfit_of(self, resp: Array) -> Array:
        """Return how much a new component for each column of `resp` overfits these rows, (m,)."""
        if not self._variances.any():  # these are all the rows
            return np.zeros(resp.shape[1])
        excess_weights = self._variances @ resp / np.maximum(self.weights @ resp, 1e-300)
        return self.unit * self.scorer.overfit(self.model, excess_weights, resp.sum(axis=0))


def safe_exp(values: Array) -> Array:
    """Return the exponential, kept within the range in which it is finite and fast."""
    return np.exp(np.clip(values, -_MAX_EXPONENT, _MAX_EXPONENT))
