"""Independent columns of levels: latent class analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from daskem import priors
from daskem.core.checks import check_shares, read_array
from daskem.core.invalid_values import InvalidValues
from daskem.core.sample import ClusteredSample
from daskem.core.schema import MAX_LEVELS, WIDE, WIDEST, Schema, as_level, is_hashed, level_code
from daskem.core.spellings import distinct_levels
from daskem.errors import ArgumentError, DataError
from daskem.families.base import EStepResult
from daskem.families.discrete.multinomial import Multinomial
from daskem.families.exponential_family import ExponentialFamily
from daskem.kernels.arrays import Array, SparseRows

_SEEDING_LEVELS = 32


@dataclass(frozen=True)
class CategoricalParams:
    probs: list[Array]  # for each column, (K, its levels)


@dataclass(frozen=True)
class Seen:
    """Each column's distinct values, but no more than it takes to know that they are too many."""

    values: tuple[Array, ...]

    def __add__(self, other: Self) -> "Seen":
        pairs = zip(self.values, other.values, strict=True)
        return Seen(tuple(np.union1d(*pair)[: MAX_LEVELS + 1] for pair in pairs))


@dataclass(frozen=True)
class Categorical(ExponentialFamily[CategoricalParams]):
    """Each column takes one of its levels: numbers, text, truth values, dates or categories.

    A value matches its level in any type and Unicode form, so "1", 1 and 1.0 are one level. Texts
    such as "01" and "1" are two.

    The one field, `probs`, is a list with a (K, levels) matrix for each column.

    Parameters
    ----------
    levels : list of lists, optional
        Each column's levels, in the order of `probs`. By default they are found in the data, and
        sorted; `family_.levels` then has them.
    unseen : {"error", "missing"}
        What any other value is.
    prior : priors.Dirichlet, optional
    """

    levels: Sequence[Sequence[Any]] | None = None
    unseen: str = "error"
    prior: priors.Dirichlet | None = None
    names: Sequence[Any] = field(default=(), kw_only=True, repr=False, compare=False)
    #: For each column, the other spellings that the fit met, each with the position of its level.
    variants: Sequence[Any] = field(default=(), kw_only=True, repr=False, compare=False)

    params_type = CategoricalParams
    support = "a level that it knows (give all in `levels`, or use unseen='missing')"
    devices = ("cpu",)
    marginalizes = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Dirichlet)
        if self.unseen not in ("error", "missing"):
            raise ArgumentError(f"unseen must be 'error' or 'missing', but got {self.unseen!r}.")
        if self.levels is not None:
            if not np.iterable(self.levels) or any(np.ndim(each) != 1 for each in self.levels):
                raise ArgumentError(
                    f"levels must be a list for each column, but got {self.levels!r}."
                )
            object.__setattr__(self, "levels", [list(map(as_level, each)) for each in self.levels])

    def for_columns(self, schema: Schema) -> Self:
        super().for_columns(replace(schema, text=frozenset()))
        if self.levels is not None:
            lists = all(0 < len(set(each)) == len(each) for each in self.levels)
            if not lists or len(self.levels) != len(schema.names):
                raise ArgumentError(
                    f"levels must hold a list of distinct values for each of the "
                    f"{len(schema.names)} columns, but got {self.levels!r}."
                )
        return replace(self, names=schema.labels or schema.names)

    def resumed(self, last: Any) -> Self:
        return replace(self, levels=self.levels or getattr(last, "levels", None))

    def survey(self, rows: Array, weights: Array | None) -> Seen:
        columns = (np.unique(column).astype(np.float64) for column in rows.T)
        return Seen(tuple(values[~np.isnan(values)][: MAX_LEVELS + 1] for values in columns))

    def bind(self, survey: Seen, sample: ClusteredSample) -> Self:
        if self.levels is not None:
            return self
        levels, variants = [], []
        for name, values in zip(self.names, survey.values, strict=True):
            if len(values) > MAX_LEVELS:
                raise DataError(
                    f"Column {name!r} has over {MAX_LEVELS:,} levels, the limit of Categorical. "
                    "Drop it if it identifies rows, or group its values."
                )
            found = [sample.texts.get(v, v if v % 1 else int(v)) for v in values.tolist()]
            own_levels, own_variants = distinct_levels(found)
            levels.append(own_levels)
            variants.append(own_variants)
        return replace(self, levels=levels, variants=variants if any(variants) else ())

    def _codes(self, rows: Array) -> Array:
        """Return each value's place among the levels of all columns, or −1."""
        codes, first = np.empty(rows.shape, np.intp), 0
        levels = tuple(map(tuple, self.levels or ()))
        variants = tuple(tuple(map(tuple, own)) for own in self.variants)
        for j, (keys, order) in enumerate(_sorted_keys(levels, variants)):
            places = np.minimum(keys.searchsorted(rows[:, j]), len(keys) - 1)
            codes[:, j] = np.where(keys[places] == rows[:, j], first + order[places], -1)
            first += len(levels[j])
        return codes

    @property
    def _sizes(self) -> list[int]:
        return [len(each) for each in self.levels or ()]

    def sufficient(self, rows: Array) -> Array:
        known = (codes := self._codes(rows)) >= 0
        parts = np.ones(known.sum()), codes[known], np.append(0, known.sum(axis=1).cumsum())
        return SparseRows(parts, shape=(len(rows), sum(self._sizes)))

    def log_partition(self, eta: Array) -> Array:
        return np.zeros(len(eta))

    def natural(self, params: CategoricalParams) -> Array:
        return np.log(np.hstack(params.probs))

    def from_mean(self, mean: Array) -> CategoricalParams:
        columns = np.split(mean, np.cumsum(self._sizes)[:-1], axis=1)
        return CategoricalParams([Multinomial().from_mean(column).probs for column in columns])

    def pseudo_counts(self, size: int) -> tuple[Array, float]:
        return Multinomial(self.prior).pseudo_counts(size)

    def summarize(
        self, params: CategoricalParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> EStepResult | None:
        return None  # T is sparse

    def shapes(self, n_components: int, n_columns: int) -> dict[str, tuple[int, ...]]:
        return {"probs": (n_components, sum(self._sizes) or n_columns)}

    def level_counts(self, n_columns: int) -> Array:
        return np.array(self._sizes, float)

    def free_counts(self, n_components: int, n_columns: int) -> dict[str, int]:
        # Until the levels are known, a guess sizes the sample.
        return {"probs": n_components * ((sum(self._sizes) or 4 * n_columns) - n_columns)}

    def read_field(self, name: str, value: Any, label: str, k: int, d: int) -> list[Array]:
        try:
            sizes = [len(matrix[0]) for matrix in value]
        except (LookupError, TypeError):
            sizes = []
        if len(sizes) != d:
            raise ArgumentError(f"{label} must be a list of {d} matrices, one for each column.")
        shapes = [(k, size) for size in self._sizes or sizes]
        return [read_array(f"{label}[{j}]", value[j], shape) for j, shape in enumerate(shapes)]

    def build(self, fields: Mapping[str, Any]) -> CategoricalParams:
        if self.levels is None:
            raise ArgumentError("A fitted Categorical needs its levels.")
        return super().build(fields)

    def with_fields(
        self, params: CategoricalParams, fields: Mapping[str, Any]
    ) -> CategoricalParams:
        # A start is read before the levels are found, so only now can it be compared with them.
        probs = fields.get("probs", params.probs)
        return CategoricalParams(self.read_field("", probs, "probs", len(probs[0]), len(probs)))

    def check(self, fields: Mapping[str, Any]) -> None:
        for j, matrix in enumerate(fields.get("probs", ())):
            check_shares(f"probs[{j}]", matrix)

    def invalid_values(self, rows: Array, gaps: Array | None) -> InvalidValues | None:
        sizes = np.abs(rows.astype(np.float64))
        if (blurred := (sizes >= WIDE) & (sizes < WIDEST)).any():
            demand = "A level of 2⁵³ or more loses digits as a float"
            return InvalidValues(blurred, demand, "Read the column as integers, or as text.")
        return super().invalid_values(rows, gaps)

    def outside_support(self, rows: Array) -> Array | None:
        return None if self.levels is None or self.unseen == "missing" else self._codes(rows) < 0

    def _blanked(self, rows: Array) -> Array:
        if self.levels is None or self.unseen != "missing":
            return rows
        return np.where(self._codes(rows) < 0, np.nan, rows)

    def _values(self, places: Sequence[Array]) -> Array:
        assert self.levels is not None
        keyed = any(is_hashed(level) for each in self.levels for level in each)
        pairs = zip(self.levels, places, strict=True)
        return np.column_stack([np.array(each, object if keyed else None)[i] for each, i in pairs])

    def sample(self, params: CategoricalParams, labels: Array, rng: np.random.Generator) -> Array:
        places = np.empty((len(params.probs), len(labels)), np.intp)
        for column, probs in zip(places, params.probs, strict=True):
            for k, size in zip(*np.unique(labels, return_counts=True), strict=True):
                column[labels == k] = rng.choice(probs.shape[1], size, p=probs[k] / probs[k].sum())
        return self._values(list(places))

    def typical(self, params: CategoricalParams) -> Array:
        return self._values([probs.argmax(axis=1) for probs in params.probs])

    def coordinates(self, points: Array, sample: Array) -> Array:
        blocks = []
        for column, seen in zip(points.T[:, :, None], sample.T, strict=True):
            values, counts = np.unique(seen, return_counts=True)
            common = values[np.argsort(-counts, kind="stable")[:_SEEDING_LEVELS]]
            blocks.append(np.where(np.isnan(column), np.nan, column == common))
        return np.hstack(blocks)


@lru_cache(16)
def _sorted_keys(
    levels: tuple[tuple[Any, ...], ...], variants: tuple[tuple[tuple[Any, int], ...], ...]
) -> list[tuple[Array, Array]]:
    """Return the keys that each column's rows may hold, sorted, and each one's level's position."""
    found = []
    for own_levels, own_variants in zip_longest(levels, variants, fillvalue=()):
        spellings = [*((level, i) for i, level in enumerate(own_levels)), *own_variants]
        keys = np.array([level_code(value) for value, _ in spellings], float)
        positions = np.array([position for _, position in spellings])
        order = np.argsort(keys)
        found.append((keys[order], positions[order]))
    return found
