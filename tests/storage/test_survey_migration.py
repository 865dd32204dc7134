"""Format 2 stored every survey of several parts as a tuple, whatever its family was."""

import numpy as np
import pytest

from daskem import families as f
from daskem import priors
from daskem.core.columns.schema import Schema
from daskem.families import capabilities
from daskem.families.composite.noise import WithNoise
from daskem.storage.encoding import Codec
from daskem.storage.migrations.format_2_checkpoint import name_surveys
from daskem.storage.names import MODEL_CLASSES, STATE_CLASSES
from daskem.storage.records import items_of, object_record, retag, stored_objects, tag_of

ROWS = np.random.default_rng(0).integers(1, 9, (20, 3)).astype(float)
PRIOR = priors.NormalInverseWishart()


def as_tuples(record):
    """Rewrite the record of a survey in place, with the layout that format 2 gave it."""
    for stored in stored_objects(record):
        if tag_of(stored).endswith("Survey"):
            fields = stored["fields"]
            parts = items_of(fields["members"]) if "members" in fields else list(fields.values())
            stored["fields"] = {"parts": {"$tuple": parts}}
            retag(stored, "state.JoinedTotals")


@pytest.mark.parametrize(
    "family",
    [
        f.Gaussian(),
        f.Gaussian(prior=PRIOR),
        f.StudentT(),
        WithNoise(f.Gaussian()),
        WithNoise(f.StudentT()),
        f.Hurdle(f.Gamma()),
        f.Hurdle(f.LogNormal(prior=PRIOR)),
        f.Product({(0, 1): f.StudentT(), 2: f.Poisson()}),
        f.Product({(0, 1): f.Gaussian(), 2: f.StudentT()}),
        f.Product({(0, 1): f.StudentT(), 2: f.Gaussian()}),
        f.Product({0: f.Categorical(), 1: f.Hurdle(f.LogNormal()), 2: f.Poisson()}),
        f.Product({(0, 1): f.Product({0: f.StudentT(), 1: f.Poisson()}), 2: f.Gaussian()}),
    ],
    ids=repr,
)
def test_each_tuple_becomes_the_survey_that_its_family_takes_today(family):
    codec = Codec(MODEL_CLASSES | STATE_CLASSES, exact=True)
    survey = capabilities.survey(capabilities.for_columns(family, Schema((0, 1, 2))), ROWS, None)
    pilot = object_record("state.Model", {"family": codec.encode(family)})
    next_draw = object_record("state.DrawOutliers", {"pilot": pilot})
    fit = {"survey": codec.encode(survey), "next_draw": next_draw}
    as_tuples(fit["survey"])
    name_surveys({"stages": {"fit": object_record("state.FitState", fit)}})
    np.testing.assert_equal(fit["survey"], codec.encode(survey))
