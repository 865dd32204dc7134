"""Small problems on which strategies are driven directly, with an E-step in plain NumPy."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp, xlogy
from scipy.stats import poisson

from daskem.core.rows import Rows
from daskem.core.statistics.base import Sums
from daskem.core.statistics.e_step_result import EStepResult
from daskem.em.driver import drive
from daskem.em.iteration.plain import EMState
from daskem.families import Family
from daskem.model.mixture import Model
from daskem.model.weight_rules import Free
from daskem.passes.samples.weighted import WeightedSample


@dataclass(frozen=True)
class RateParams:
    rates: np.ndarray  # (K,)


@dataclass(frozen=True)
class Counts(Family):
    """Poisson counts in one column."""

    params_type = RateParams

    def initial(self, rows, resp):
        return self.maximize(None, self.statistics(None, rows, resp), {})

    def log_density(self, params, rows):
        return xlogy(rows, params.rates) - params.rates + poisson.logpmf(rows, 1) + 1

    def statistics(self, params, rows, resp):
        return Sums(resp.sum(axis=0), resp.T @ rows)

    def maximize(self, params, stats, fixed):
        return RateParams(stats.total[:, 0] / stats.count)


def mixture(weights, rates, family=None):
    params = RateParams(np.array(rates, float))
    return Model(family or Counts(), params, Free(), np.array(weights, float))


@dataclass(frozen=True)
class Histogram:
    """How often each count from 0 up occurs. Calling it makes a pass, which it records."""

    frequencies: np.ndarray
    passes: list = field(default_factory=list)  # the models of each

    @property
    def values(self):
        return np.arange(len(self.frequencies), dtype=float)[:, None]

    def e_step(self, model):
        joint = np.log(model.weights) + poisson.logpmf(self.values, model.params.rates)
        scores = logsumexp(joint, axis=1)
        resp = np.exp(joint - scores[:, None]) * self.frequencies[:, None]
        stats = Sums(resp.sum(axis=0), resp.T @ self.values)
        return EStepResult(self.frequencies.sum(), self.frequencies @ scores, stats.count, stats)

    def __call__(self, models):
        self.passes.append(models)
        with np.errstate(invalid="ignore"):  # a tentative model may have a negative rate
            return [self.e_step(model) for model in models]

    def states(self, strategy, model):
        """Drive a strategy from a start, and return its state after each pass."""
        return list(drive(strategy, self, EMState.start(model)))

    def textbook_em(self, model, n_iter):
        """Return the model after so many iterations, with no code of daskem's in them."""
        for _ in range(n_iter):
            stats = self.e_step(model).stats
            model = mixture(stats.count / stats.count.sum(), stats.total[:, 0] / stats.count)
        return model

    def as_sample(self, scale=1.0):
        """Return the counts as a sample, each of whose rows stands for `scale` times its weight."""
        roles = {"sample_weight": self.frequencies, "labels": np.full(len(self.values), -1)}
        return WeightedSample(Rows(self.values, roles), scale * self.frequencies)


def death_notices():
    """Return Hasselblad's (1969) deaths per day, on which plain EM takes thousands of steps."""
    return Histogram(np.array([162.0, 267, 271, 185, 111, 61, 27, 8, 3, 1]))


def exact_histogram(weights, rates, n_rows=1000):
    """Return the expected frequencies under a mixture, which is then their best fit."""
    return Histogram(n_rows * poisson.pmf(np.arange(120)[:, None], rates) @ weights)


def never(history, scores, n_rows, unit):
    """A stopping rule that leaves the end to `max_iter`."""
    return False
