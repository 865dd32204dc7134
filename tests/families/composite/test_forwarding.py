"""Each wrapper passes each optional method on to its members, or is listed here as not doing so."""

import contextlib
import inspect

import numpy as np
import pytest

from daskem import families as f
from daskem.core.columns.schema import Schema
from daskem.core.rows import Rows
from daskem.core.sample import ClusteredSample
from daskem.families import capabilities
from daskem.families.composite.noise import WithNoise
from daskem.families.methods import find_method
from daskem.kernels import Batch
from daskem.kernels.pairs import Pairs
from tests.families.hooks import HOOKS, PROTOCOLS

NEVER_FORWARDED = {
    "column_roles": "a wrapper refuses a member that reads roles",
    "residuals": "only a family that reads roles has it, which a wrapper refuses",
    "sample_given": "only a family that reads roles has it, which a wrapper refuses",
    "composition": "a wrapper describes its own members",
    "column_levels": "`families.columns` asks each member itself",
    "mark_at_limits": "`model.inference` asks each member itself",
    "initial_from_labels": "a wrapper starts its members by `initial`",
    "tempering": "only k-means has it, and is never wrapped",
    "hard_assignments": "a member cannot tell which component leads",
    "top_log_densities": "a member cannot tell which components lead",
    "summarize_batch": "a wrapper calls it from `summarize`, but is not embedded itself",
    "log_density_at": "a wrapper takes exact E-steps",
    "statistics_at": "a wrapper takes exact E-steps",
    "try_on_device": "wrappers run on the CPU",
}
CONTINUOUS_MEMBER = {
    "invalid_values": "the wrapper checks the support itself",
    "mask_unseen": "its member has no levels",
    "number_levels": "its member has no levels",
    "outcomes": "its member is continuous",
}
HURDLE_ONLY = {
    "summarize": "its member sees each zero as a missing value, which no fused E-step takes",
    "lost_precision": "it concerns only a fused E-step",
    "max_log_likelihood": "the mass at zero cannot be merged",
}
NOISE_ONLY = {
    "impute": "the noise is left out first",
    "sample_missing": "the noise is left out first",
    "summarize": "it calls `summarize_batch`, which takes the noise",
    "coordinates": "it clips the outliers itself",
    "max_log_likelihood": "the noise has a count but no statistics, so merging cannot index both",
}
NOT_FORWARDED = {
    "product": NEVER_FORWARDED,
    "hurdle": NEVER_FORWARDED | CONTINUOUS_MEMBER | HURDLE_ONLY,
    "noise": NEVER_FORWARDED | CONTINUOUS_MEMBER | NOISE_ONLY,
}
WRAPPERS = {
    "product": (f.Gaussian, lambda member: f.Product({(0, 1): member})),
    "hurdle": (f.LogNormal, f.Hurdle),
    "noise": (f.Gaussian, WithNoise),
}
ROWS = np.random.default_rng(0).uniform(1, 2, (40, 2))
LABELS = np.arange(len(ROWS)) % 2
FUNCTION_OF_HOOK = {"tempering": "temperature"}


def spy_on(base, hook, calls):
    """Return a family that notes each call of one hook, and otherwise acts as `base` does."""
    function = getattr(capabilities, FUNCTION_OF_HOOK.get(hook, hook))
    (declared,) = [vars(cls)[hook] for cls in PROTOCOLS if hook in vars(cls)]

    def method(self, *arguments):
        calls.append(hook)
        if inherited := getattr(base, hook, None):
            return inherited(self, *arguments)
        return function(base(), *arguments)

    spy = type("Spy", (base,), {hook: method})()
    assert find_method(spy, declared) is not None
    return spy


def arguments_for(wrapper):
    """Return the bound wrapper, and a value for every argument of the capabilities' functions."""
    schema, sample = Schema((0, 1)), ClusteredSample(ROWS, np.ones(len(ROWS)), LABELS)
    wrapper = capabilities.for_columns(wrapper, schema)
    survey = capabilities.survey(wrapper, ROWS, None)
    wrapper = capabilities.bind(wrapper, survey, sample)
    params = wrapper.initial(ROWS, np.eye(2)[LABELS])
    k = wrapper.log_density(params, ROWS).shape[1]
    return {
        "family": wrapper,
        "last": wrapper,
        "schema": schema,
        "survey": survey,
        "sample": sample,
        "params": params,
        "stats": wrapper.statistics(params, ROWS, np.eye(k)[LABELS]),
        "log_weights": np.full(k, -np.log(k)),
        "batch": Batch(ROWS),
        "labels": LABELS,
        "pairs": Pairs.where(np.eye(k, dtype=bool)[LABELS].T),
        "resp": np.eye(k)[LABELS],
        "rng": np.random.default_rng(0),
        "uniforms": lambda m: np.full((len(ROWS), m), 0.5),
        "m_step": lambda: params,
        "dtype": ROWS.dtype,
        "columns": ["a", "b"],
        "thin": np.zeros(2, bool),
        **dict.fromkeys(["rows", "points"], ROWS),
        **dict.fromkeys(["weights", "missing"]),
        **dict.fromkeys(["n_components", "n_columns", "m"], 2),
    }


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_hook_is_forwarded_unless_it_is_listed(name, hook):
    base, wrap = WRAPPERS[name]
    calls = []
    values = arguments_for(wrap(spy_on(base, hook, calls)))
    if hook == "coordinates":
        values["sample"] = ROWS
    if hook == "residuals":
        values["rows"] = Rows(ROWS)
    calls.clear()
    function = getattr(capabilities, FUNCTION_OF_HOOK.get(hook, hook))
    refused = hook == "max_log_likelihood" and not capabilities.is_mergeable(values["family"])
    refused |= hook.endswith("_at") and not capabilities.is_truncatable(values["family"])
    with pytest.raises(AssertionError) if refused else contextlib.nullcontext():
        result = function(*(values[each] for each in inspect.signature(function).parameters))
    if hook == "seeding_hints":
        result.correlated_blocks(ROWS)
    assert bool(calls) == (hook not in NOT_FORWARDED[name])
