"""The names under which model files and checkpoints store daskem's classes and their fields.

Files hold only the tags and keys of this table, so classes can be moved and renamed freely. To
rename a field, add it to its class's `keys`, with the name that it had.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from daskem.em import (
    acceleration,
    backtracking,
    calibration,
    drawn,
    fill_values,
    model,
    percentiles,
    preview,
    textbook,
    together,
    weighting,
    weights,
)
from daskem.engine import draw, preparation, sampling, survey
from daskem.estimators import candidates, criteria, fitting
from daskem.families import (
    base,
    bernoulli,
    beta,
    binomial,
    categorical,
    centres,
    conjugate,
    directions,
    dirichlet,
    elliptical,
    exponential,
    exponential_family,
    gamma,
    gaussian,
    hurdle,
    log_normal,
    moments,
    multinomial,
    negative_binomial,
    noise,
    poisson,
    product,
    sample,
    statistics,
    steps,
    student_t,
    variational,
    von_mises_fisher,
    wishart,
)


@dataclass(frozen=True)
class StoredClass:
    """A dataclass, the tag that files know it by, and the keys of any fields that were renamed."""

    tag: str
    cls: Any
    keys: Mapping[str, str] = field(default_factory=dict)

    @property
    def fields_by_key(self) -> dict[str, str]:
        return {self.keys.get(each.name, each.name): each.name for each in fields(self.cls)}

    def values_of(self, instance: Any) -> dict[str, Any]:
        """Return the fields of an instance by their stored keys."""
        return {key: getattr(instance, name) for key, name in self.fields_by_key.items()}

    def build(self, values: Mapping[str, Any]) -> Any:
        """Undo `values_of`, through the constructor, so that a newer field takes its default."""
        names = self.fields_by_key
        return self.cls(**{names[key]: value for key, value in values.items()})


_TABLE = (
    StoredClass("family.Bernoulli", bernoulli.Bernoulli),
    StoredClass("family.Beta", beta.Beta),
    StoredClass("family.Binomial", binomial.Binomial),
    StoredClass("family.Categorical", categorical.Categorical),
    StoredClass("family.Centres", centres.Centres),
    StoredClass("family.Directions", directions.Directions),
    StoredClass("family.Dirichlet", dirichlet.Dirichlet),
    StoredClass("family.Exponential", exponential.Exponential),
    StoredClass("family.Gamma", gamma.Gamma),
    StoredClass("family.Gaussian", gaussian.Gaussian),
    StoredClass("family.Hurdle", hurdle.Hurdle),
    StoredClass("family.LogNormal", log_normal.LogNormal),
    StoredClass("family.Multinomial", multinomial.Multinomial),
    StoredClass("family.NegativeBinomial", negative_binomial.NegativeBinomial),
    StoredClass("family.Poisson", poisson.Poisson),
    StoredClass("family.Product", product.Product),
    StoredClass("family.StudentT", student_t.StudentT),
    StoredClass("family.VariationalGaussian", variational.VariationalGaussian),
    StoredClass("family.VonMisesFisher", von_mises_fisher.VonMisesFisher),
    StoredClass("family.WithNoise", noise.WithNoise),
    StoredClass("params.BetaParams", beta.BetaParams),
    StoredClass("params.CategoricalParams", categorical.CategoricalParams),
    StoredClass("params.CentresParams", centres.CentresParams),
    StoredClass("params.DirichletParams", dirichlet.DirichletParams),
    StoredClass("params.ExponentialParams", exponential.ExponentialParams),
    StoredClass("params.GammaParams", gamma.GammaParams),
    StoredClass("params.GaussianParams", elliptical.GaussianParams),
    StoredClass("params.HurdleParams", hurdle.HurdleParams),
    StoredClass("params.Natural", exponential_family.Natural),
    StoredClass("params.NegativeBinomialParams", negative_binomial.NegativeBinomialParams),
    StoredClass("params.PoissonParams", poisson.PoissonParams),
    StoredClass("params.Posterior", variational.Posterior),
    StoredClass("params.Probabilities", bernoulli.Probabilities),
    StoredClass("params.ProductParams", product.ProductParams),
    StoredClass("params.StudentTParams", student_t.StudentTParams),
    StoredClass("params.VonMisesFisherParams", von_mises_fisher.VonMisesFisherParams),
    StoredClass("prior.Beta", conjugate.Beta),
    StoredClass("prior.Dirichlet", conjugate.Dirichlet),
    StoredClass("prior.Gamma", conjugate.Gamma),
    StoredClass("prior.NormalInverseWishart", wishart.NormalInverseWishart),
    StoredClass("step.Normalize", steps.Normalize),
    StoredClass("step.PCA", steps.PCA),
    StoredClass("step.Standardize", steps.Standardize),
    StoredClass("rule.Dirichlet", weights.Dirichlet),
    StoredClass("rule.DirichletPosterior", weights.DirichletPosterior),
    StoredClass("rule.Equal", weights.Equal),
    StoredClass("rule.Free", weights.Free),
    StoredClass("rule.Held", weights.Held),
    StoredClass("rule.StickBreaking", weights.StickBreaking),
    StoredClass("state.Calibration", calibration.Calibration),
    StoredClass("state.CalibrationSample", calibration.CalibrationSample),
    StoredClass("state.Candidacy", candidates.Candidacy),
    StoredClass("state.Census", survey.Census),
    StoredClass("state.Draw", draw.Draw),
    StoredClass("state.Drawing", sampling.Drawing),
    StoredClass("state.Drawn", drawn.Drawn),
    StoredClass("state.Failure", together.Failure),
    StoredClass("state.FilledRows", fill_values.FilledRows),
    StoredClass("state.FittedSteps", preparation.FittedSteps),
    StoredClass("state.Joined", statistics.Joined),
    StoredClass("state.Lottery", draw.Lottery),
    StoredClass("state.Model", model.Model),
    StoredClass("state.Moments", moments.Moments),
    StoredClass("state.Pooled", moments.Pooled),
    StoredClass("state.Preview", preview.Preview),
    StoredClass("state.Progress", fitting.Progress),
    StoredClass("state.Ranges", sample.Ranges),
    StoredClass("state.Retreat", backtracking.Retreat),
    StoredClass("state.Run", textbook.Run),
    StoredClass("state.Scouting", sampling.Scouting),
    StoredClass("state.Seen", categorical.Seen),
    StoredClass("state.Several", statistics.Several),
    StoredClass("state.Sketch", percentiles.Sketch),
    StoredClass("state.Summary", base.Summary),
    StoredClass("state.Sums", statistics.Sums),
    StoredClass("state.Trail", acceleration.Trail),
    StoredClass("state.Trial", criteria.Trial),
    StoredClass("state.WeightTotals", weighting.WeightTotals),
)

BY_TAG = {stored.tag: stored for stored in _TABLE}
BY_CLASS = {stored.cls: stored for stored in _TABLE}
