"""A checkpoint compares settings by their values, whichever release stored them."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest

from daskem import Mixture, families
from daskem.errors import CheckpointError
from daskem.preprocessing import Standardize
from daskem.storage.names import MODEL_CLASSES
from daskem.workflows.checkpoint.file import CHECKPOINT_CLASSES
from tests.helpers import STORED
from tests.storage.stored.checkpointed import COUNTS, FITS, Bumps


def test_a_family_that_gains_a_field_resumes_while_it_has_its_default(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class LaterPoisson(families.Poisson):
        exposure: float = 1.0

    LaterPoisson.__module__ = families.Poisson.__module__
    first = Mixture(families.Poisson(), 2, checkpoint=tmp_path / "c").fit(COUNTS)
    for classes in (MODEL_CLASSES, CHECKPOINT_CLASSES):
        monkeypatch.setitem(classes, "family.Poisson", LaterPoisson)
    later = Mixture(LaterPoisson(), 2, checkpoint=tmp_path / "c").fit(COUNTS)
    assert later.seed_ == first.seed_
    np.testing.assert_array_equal(later.history_, first.history_)
    with pytest.raises(CheckpointError, match=r'for family, and this run has .*"exposure": 2.0'):
        later.set_params(family=LaterPoisson(exposure=2.0)).fit(COUNTS)


def test_a_setting_may_be_given_in_another_type_but_not_with_another_value(tmp_path):
    model = Mixture(families.Poisson(), 2, weights_init=[0.25, 0.75], checkpoint=tmp_path / "c")
    seed = model.fit(COUNTS).seed_
    assert model.set_params(weights_init=np.array([0.25, 0.75])).fit(COUNTS).seed_ == seed
    with pytest.raises(CheckpointError, match="for weights_init"):
        model.set_params(weights_init=np.array([0.75, 0.25])).fit(COUNTS)


@pytest.mark.parametrize(
    ("stored", "change", "message"),
    [
        ("extra_v2/given_3", lambda m: {"means_init": m.means_init + 1}, "for means_init"),
        ("extra_v1/given_3", lambda m: {"prior": replace(m.prior, dof=9)}, "for prior"),
        ("extra_v2/bumps_3", lambda _: {"family": Bumps(np.ones(2))}, "for family"),
        ("extra_v2/bumps_3", lambda _: {"family": families.Gamma()}, "for family"),
        ("checkpoint_v2/tied_6", lambda _: {"effective_size": 50}, "null for effective_size"),
        ("checkpoint_v1/tied_6", lambda _: {"preprocess": Standardize()}, "null for preprocess"),
    ],
)
def test_a_released_checkpoint_refuses_other_settings(stored, change, message, tmp_path):
    model, rows = FITS[stored.partition("/")[2].rpartition("_")[0]]()
    shutil.copy(STORED / f"{stored}.ckpt", tmp_path / "c")
    with pytest.raises(CheckpointError, match=message):
        model.set_params(checkpoint=tmp_path / "c", **change(model)).fit(rows)


def test_a_released_checkpoint_refuses_another_warm_start(tmp_path):
    model, rows = FITS["warm"]()
    model.weights_ = model.weights_[::-1]
    shutil.copy(STORED / "extra_v2/warm_2.ckpt", tmp_path / "c")
    with pytest.raises(CheckpointError, match="another warm start"):
        model.set_params(checkpoint=tmp_path / "c").fit(rows)
