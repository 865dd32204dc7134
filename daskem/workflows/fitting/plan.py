"""What a fit is to do, and the surroundings in which it runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from dask.base import tokenize

from daskem.core import arguments
from daskem.core.columns.spellings import warning_once_of_levels
from daskem.display.events import FitStatus
from daskem.display.monitor import Monitor
from daskem.em.fit import Fit
from daskem.em.initialization.search import StartSearch
from daskem.em.initialization.seeding import Seeding
from daskem.em.iteration.config import MAX_ACCELERATED_PARAMETERS, EMConfig
from daskem.em.iteration.plain import EMState, PlainEM
from daskem.em.iteration.stopping import PlateauRule
from daskem.engine.reduction.runner import PassRunner, open_runner
from daskem.engine.sample_passes import find_starts, open_sample
from daskem.engine.schedulers import m_step_threads
from daskem.families import capabilities
from daskem.inputs.input_table import InputTable
from daskem.kernels import host_backend
from daskem.model.column_use import ColumnUse
from daskem.model.fitted import FittedModel
from daskem.model.mixture import has_noise
from daskem.model.size import ModelSize, work_per_row
from daskem.storage.model_record import SavedModel
from daskem.workflows.checkpoint.base import Checkpoint
from daskem.workflows.evaluation import RunOptions, group_table, screen_for
from daskem.workflows.tables.column_roles import check_column_roles

# A fit of so few iterations takes plain EM steps from the first start. They are too few to compare
# starts or to extrapolate, and two warm fits of one iteration then equal one fit of two.
_MAX_ITER_OF_PLAIN_FIT = 2


@dataclass(frozen=True)
class FitPlan:
    """An estimator's settings as checked objects, for one set of columns."""

    seeding: Seeding  # the family, the weight rule, and how to start
    columns: ColumnUse  # as the user named them
    seed: int
    max_iter: int
    tol: float | None  # None for "auto"
    stopping_rule: type  # the class that applies a `tol`
    accelerate: bool
    search: bool
    effective_size: float | None
    #: Turns a model of this plan into the form in which a checkpoint holds the best so far.
    to_saved: Callable[[FittedModel], SavedModel]

    def make_fit(self, table: InputTable, options: RunOptions) -> Fit:
        """Return the `Fit`, the strategy that carries the plan out on a table. No row is read."""
        family, k, d = self.seeding.family, self.seeding.n_components, table.n_columns
        check_column_roles(table.given, self.columns)
        row_work = work_per_row(family, k, d) * table.width // d
        size = ModelSize.of(family, k, d)
        size = replace(size, min_rows=size.min_rows / table.rows_per_unit)
        config = self._em_config(size, d, row_work)
        searches = self.search and k > 1 and not self._is_short and not self.seeding.is_given(d)
        device = options.device_for(family, table)
        validator = options.validator_for(family, table, k + 1 if has_noise(family) else k)
        return Fit(
            seeding=self.seeding,
            search=StartSearch(config, size, row_work) if searches else None,
            config=config,
            seed=self.seed,
            size=size,
            width=table.width,
            row_work=row_work,
            validator=validator,
            open_sample=partial(open_sample, validator=validator, row_work=row_work, device=device),
            find_starts=partial(find_starts, row_work=row_work),
            is_preprocessed=bool(table.steps),
            filled_rows=table.preprocessing.filled,
            effective_size=self.effective_size,
            # A card evaluates all pairs faster than it would choose among them.
            may_truncate=self.accelerate and not self._is_short and device.name == "cpu",
            keeps_sample=not table.origin.is_grouped,  # a group has no percentile, and no drift
        )

    def in_groups(self, table: InputTable, options: RunOptions) -> InputTable:
        """Return the table to fit: that of the groups if there are any, or else the one given."""
        if self.columns.groups is None:
            return table
        check_column_roles(table.given, self.columns)
        family, k = self.seeding.family, self.seeding.n_components
        return group_table(table, family, k, options, checks_names=True)

    def _em_config(self, size: ModelSize, n_columns: int, row_work: int) -> EMConfig:
        """Return how each run of EM iterates and when it stops."""
        if self.tol is None and capabilities.temperature(self.seeding.family) == 0:
            stop = PlateauRule.for_hard_kmeans(size.n_parameters, n_columns)
        elif self.tol is None:
            stop = PlateauRule.for_model(size.n_parameters, n_columns, row_work)
        else:
            stop = self.stopping_rule(self.tol)
        # Plain EM with a numeric `tol` matches scikit-learn, which stops one iteration late.
        lag = 1 if self.tol is not None and not self.accelerate else 0
        is_small = size.n_parameters <= MAX_ACCELERATED_PARAMETERS
        accelerate = self.accelerate and is_small and not self._is_short
        return EMConfig(PlainEM(stop, self.max_iter, lag), accelerate)

    @property
    def _is_short(self) -> bool:
        """Whether the fit has too few iterations for anything but plain EM from one start."""
        return self.max_iter <= _MAX_ITER_OF_PLAIN_FIT


@dataclass(frozen=True)
class FitContext:
    """Where a fit computes, whether it caches rows, and where its progress and its state go."""

    options: RunOptions
    cache: bool | str
    monitor: Monitor
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    @contextmanager
    def open_runner(self, table: InputTable, fits: Sequence[Fit]) -> Iterator[PassRunner]:
        """Plan the passes that some fits share over a table.

        What is invalid for one of them is so for all, since only fits of the same rows compare.
        """
        screen = screen_for([fit.validator.family for fit in fits], table, self.options.rules)
        if screen is not None:
            distinct = {tokenize(family): family for family in screen.families}
            screen = replace(screen, families=list(distinct.values()))
        with (
            m_step_threads(),
            warning_once_of_levels(),
            open_runner(
                table,
                row_work=sum(fit.row_work for fit in fits),
                cache=arguments.choice("cache", self.cache, ("auto", True, False)),
                device=self.options.device_for(fits[0].seeding.family, table),
                blocks=self.checkpoint.blocks,
                screen=screen,
                n_components=max(fit.seeding.n_components for fit in fits),
            ) as runner,
            host_backend(runner.device.host_backend),  # for the search, which runs on the client
        ):
            yield runner

    def show(self, runner: PassRunner, status: FitStatus) -> None:
        """Tell the displays how the fit stands after the runner's passes so far."""
        self.monitor.show(runner.n_passes, runner.n_rows, status)


def status_of(run: EMState | None) -> FitStatus:
    """Return what the displays say of the best run so far, which is None during the seeding."""
    if run is None:
        return FitStatus("finding a start")
    history = run.history
    gain = f", gain {history[-1] - history[-2]:.1e}" if len(history) > 1 else ""
    return FitStatus(
        f"iteration {len(history) - 1}, objective {history[-1]:.6f}{gain}",
        iteration=run.n_iter,
        objective=history[-1],
        weights=() if run.e_step_result is None else run.counts / run.weight,
        final_state="converged" if run.converged else "not converged",
    )
