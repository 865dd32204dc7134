"""The steps that `fit` and `select` share."""

from typing import Any

from daskem.cli.cubes import cube_to_fit
from daskem.cli.data import Features, as_input, column_names, report_columns
from daskem.cli.estimator_builder import build_estimator
from daskem.cli.family_choices import choose_features, parse_choices
from daskem.cli.job import Job, as_sample_weight
from daskem.cli.options import ModelOptions, RoleOptions, SaveOptions
from daskem.cli.outcomes import ExitCode
from daskem.cli.outputs import ModelOutput
from daskem.cli.role_columns import categorical_covariates, role_choices
from daskem.errors import ArgumentError
from daskem.estimators.base import fitted_model
from daskem.inputs.cubes.layout import is_dataset
from daskem.io.output.checks import check_output
from daskem.io.paths import FilePath
from daskem.workflows.reports import model_report


class Training:
    """The shared work of `fit` and `select`: fit a model to a job's data, and save it to `out`.

    The constructor checks that `out` and any checkpoint can be written.
    """

    def __init__(
        self,
        job: Job,
        out: str | None,
        *,
        model_options: ModelOptions,
        roles: RoleOptions,
        save_options: SaveOptions,
    ) -> None:
        self.job = job
        self.model_options = model_options
        self.roles = roles
        self._save_options = save_options
        inputs = [path for path in (*job.data, model_options.spec) if path]
        if save_options.checkpoint is not None:
            check_output(
                FilePath.of(save_options.checkpoint),
                overwrite=True,  # the fit itself refuses a file that is no checkpoint
                is_replaceable=lambda _: True,
                inputs=map(FilePath.of, inputs),
            )
            inputs.append(save_options.checkpoint)
        self._output = None
        if out is not None:
            self._output = ModelOutput(out, overwrite=save_options.overwrite, inputs=inputs)

    def open_features(self) -> Features:
        """Open the data, and choose the columns that the families take."""
        choices = parse_choices(self.model_options)
        with_levels = categorical_covariates(choices, vars(self.model_options))
        choices += role_choices(choices, vars(self.model_options))
        reserved = [name for name in (self.roles.weights, self.roles.labels) if name]
        data = self.job.open_data()
        if is_dataset(data):
            if with_levels:
                raise ArgumentError(
                    "A cube's covariates must be numbers. To use categorical ones, convert the "
                    "cube to a table."
                )
            return cube_to_fit(
                data,
                self.job.read_options,
                self.job.outcome,
                family_columns=[choice.columns for choice in choices],
                reserved=reserved,
            )
        table = choose_features(data.under_invalid(self.job.invalid), choices, reserved)
        report_columns(table, reserved, self.job.outcome)
        return table.with_declared_categories(column_names(table, with_levels))

    def build_estimator(self, table: Features, n_components: int, **changed_flags: Any) -> Any:
        """Return the unfitted estimator that the flags describe, with some of them changed."""
        flags = vars(self.model_options) | {"family": None, "spec": None, **changed_flags}
        flags["device"] = self.job.cluster_options.device
        flags["invalid"] = self.job.invalid
        choices = parse_choices(self.model_options)
        estimator = build_estimator(choices, table, n_components=n_components, flags=flags)
        return estimator.set_params(feature_dims=self.job.feature_dims)

    def fit(self, estimator: Any, table: Features) -> None:
        """Fit an estimator or a search, with the job's weights, labels and checkpoint."""
        verbose = int(self.job.outcome.verbose)
        estimator.set_params(verbose=verbose, checkpoint=self._save_options.checkpoint)
        sample_weight = as_sample_weight(self.roles.weights)
        estimator.fit(as_input(table), sample_weight=sample_weight, labels=self.roles.labels)

    def save_and_report(self, estimator: Any) -> None:
        """Save a fitted estimator and report it. Fail if it had to converge, and did not."""
        outcome = self.job.outcome
        estimator.set_params(verbose=0, verbose_interval=10)  # the defaults, for whoever loads it
        if self._output is not None:
            self._output.save(estimator)
        outcome.report["model"] = None if self._output is None else self._output.path.label
        outcome.report |= model_report(fitted_model(estimator))
        if self._save_options.require_convergence and not estimator.converged_:
            message = "The fit did not converge. Raise --max-iter or --tol."
            outcome.fail(ExitCode.NOT_CONVERGED, message)
