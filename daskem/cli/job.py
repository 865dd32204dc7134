"""What every command works with: its data, its cluster and its outcome."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from daskem.cli.clusters import connect
from daskem.cli.cubes import cube_to_match
from daskem.cli.data import Features, open_data, report_columns
from daskem.cli.options import ClusterOptions, ReadOptions, split_names
from daskem.cli.outcomes import Outcome
from daskem.core import arguments
from daskem.display.names import check_name, current_name, fit_name
from daskem.engine.schedulers import active_client, shared_span
from daskem.estimators.loading import load_mixture
from daskem.inputs.cubes.layout import is_dataset
from daskem.model.fitted import FittedModel
from daskem.passes.screening import INVALID
from daskem.workflows.tables.matching import match_file
from daskem.workflows.tables.opening import open_for_layout
from daskem.workflows.tables.weights_column import resolve_weights


@dataclass(frozen=True)
class Job:
    """One run of a command: its input files, where it computes, and its `Outcome`."""

    outcome: Outcome
    data: Sequence[str] = ()  # paths, globs or URLs
    read_options: ReadOptions = field(default_factory=ReadOptions)
    cluster_options: ClusterOptions = field(default_factory=ClusterOptions)

    @property
    def feature_dims(self) -> list[str] | None:
        """The dimensions in --feature-dims, as an estimator takes them."""
        return split_names(self.read_options.feature_dims) or None

    @property
    def invalid(self) -> str:
        """What an invalid value means where no saved model says: --invalid, or else "raise"."""
        return arguments.choice(
            "--invalid", (self.read_options.invalid or "raise").lower(), INVALID
        )

    @contextmanager
    def connect(self) -> Iterator[None]:
        """Let Dask compute where the flags say within the context, and under any --name."""
        given = self.cluster_options.name
        with ExitStack() as stack:
            if given is not None:
                stack.enter_context(fit_name(check_name("--name", given)))
            stack.enter_context(connect(self.cluster_options, self.outcome))
            if given is not None and active_client():  # for the commands that fit nothing
                stack.enter_context(shared_span(current_name()))
            yield

    def load_model(self, path: str) -> Any:
        """Return the estimator in a model file or a checkpoint, set up as the job's flags say."""
        estimator = load_mixture(path)
        device = self.cluster_options.device or "auto"
        invalid = self.invalid if self.read_options.invalid else estimator.invalid
        if self.feature_dims and estimator.feature_dims is None:  # a model of a table
            estimator.set_params(feature_dims=self.feature_dims)
        return estimator.set_params(device=device.lower(), invalid=invalid)

    def open_data(self, prefer_cube: bool = False) -> Any:
        """Return the `FileTable`, or the xarray Dataset, in the job's files."""
        return open_data(self.data, self.read_options, prefer_cube=prefer_cube)

    def open_for_model(
        self,
        fitted: FittedModel,
        weights: str | None,
        *,
        invalid: str,
        reserved: Sequence[str | None] = (),
        needs_weights: bool = False,
    ) -> tuple[Features, str | Literal[False]]:
        """Return a model's columns of the job's files, and the name of their weights or False.

        `weights` is the flag: None takes the model's own column, which must exist if the job
        `needs_weights`. The `reserved` columns have another use, such as labels or keys. `invalid`
        is the estimator's setting.
        """
        table = open_for_layout(self.open_data, fitted.inputs.layout)
        _, weights_column = resolve_weights(
            table, as_sample_weight(weights), fitted.inputs.weights_column, required=needs_weights
        )
        used = [name for name in (weights_column, *reserved) if name]
        if is_dataset(table):
            table = cube_to_match(
                table, self.read_options, self.outcome, inputs=fitted.inputs, reserved=used
            )
        else:
            table = match_file(table.under_invalid(invalid), fitted, used)
            report_columns(table, used, self.outcome)
        return table, weights_column or False


def draw_seed(seed: int | None, estimator: Any) -> int:
    """Return --seed, or else a saved model's `random_state`, or else a new seed to report."""
    return arguments.seed(estimator.random_state if seed is None else seed)


def as_sample_weight(weights: str | None) -> str | Literal[False] | None:
    """Return --weights as an estimator takes it. Empty text asks for no weights."""
    return False if weights == "" else weights
