"""Independent columns of levels: latent class analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from daskem import priors
from daskem.core.checks import read_array
from daskem.core.columns.levels import (
    MAX_LEVELS,
    MAX_WIDE_INTEGER,
    MIN_WIDE_INTEGER,
    as_level,
    is_hashed,
    level_code,
    level_of_code,
)
from daskem.core.columns.schema import Schema
from daskem.core.columns.spellings import distinct_levels, warn_of_similar_levels
from daskem.core.invalid_values import InvalidValues
from daskem.core.parameters import Domain, Shape, Simplex
from daskem.core.sample import ClusteredSample
from daskem.errors import ArgumentError, DataError
from daskem.families.capabilities import (
    Outcomes,
    Uniforms,
    check_numeric_columns,
    unsupported_values,
)
from daskem.families.discrete.multinomial import as_probabilities
from daskem.families.exponential_family import ExponentialFamily
from daskem.families.imputing import choose_by_shares
from daskem.kernels.arrays import Array, SparseRows, tiles

_MAX_SEEDING_LEVELS = 32  # of a column; k-means gets one dense coordinate for each
_ASSUMED_LEVELS = 4  # of a column, by which a fit sizes its sample before the levels are known


@dataclass(frozen=True)
class CategoricalParams:
    """The parameters of `Categorical`."""

    probs: list[Array]  # for each column, (K, its levels)


@dataclass(frozen=True)
class DistinctValues:
    """Each column's distinct values, but no more than it takes to know that they are too many."""

    values: tuple[Array, ...]

    def __add__(self, other: Self) -> "DistinctValues":
        pairs = zip(self.values, other.values, strict=True)
        return DistinctValues(tuple(np.union1d(*pair)[: MAX_LEVELS + 1] for pair in pairs))


@dataclass(frozen=True)
class LevelProbabilities(Domain):
    """Lists with one (K, levels) matrix for each column, whose rows sum to 1.

    The shape of such a list is (K, all levels), or (K, d) until the levels are known.
    """

    n_levels: list[int]  # of each column, or empty until they are known

    def read(self, label: str, value: Any, shape: Shape) -> list[Array]:
        """Convert a user's value to a list with a (K, levels) matrix for each column."""
        n_components = shape[0]
        n_columns = len(self.n_levels) or shape[1]
        try:
            given_widths = [len(matrix[0]) for matrix in value]
        except (LookupError, TypeError):
            given_widths = []
        if len(given_widths) != n_columns:
            raise ArgumentError(
                f"{label} must be a list with one matrix for each column, {n_columns} in all."
            )
        return [
            read_array(f"{label}[{j}]", value[j], (n_components, width))
            for j, width in enumerate(self.n_levels or given_widths)
        ]

    def check(self, name: str, value: list[Array]) -> None:
        """Raise `ArgumentError` unless each matrix's rows are probabilities that sum to 1."""
        for j, matrix in enumerate(value):
            Simplex().check(f"{name}[{j}]", matrix)

    def n_free(self, shape: Shape) -> int:
        """Return the number of free probabilities, or a guess until the levels are known."""
        n_components, width = shape
        n_levels = self.n_levels or [_ASSUMED_LEVELS] * width
        return n_components * (sum(n_levels) - len(n_levels))

    def derive(self, name: str, value: list[Array]) -> dict[str, Any]:
        """Read the value again, since a start is first read before the levels are found."""
        if not self.n_levels:
            raise ArgumentError("A fitted Categorical needs its levels. Pass them in `levels`.")
        return {name: self.read(name, value, (len(value[0]), sum(self.n_levels)))}


@dataclass(frozen=True)
class Categorical(ExponentialFamily[CategoricalParams]):
    """Independent categorical columns of numbers, text, booleans, dates or pandas categories.

    The possible values of a column are called its levels. The only field is `probs`, a list with
    one matrix of shape (K, levels) for each column.

    A value matches its level regardless of its type or Unicode form, so "1", 1 and 1.0 are the same
    level. The texts "01" and "1" are different levels.

    Parameters
    ----------
    levels : list of lists, optional
        Each column's levels, in the order that `probs` should have. By default they are found in
        the data and sorted. After a fit, they are in `family_.levels`.
    unseen : {"error", "missing"}
        Whether a value that is not among the levels is invalid, or is treated as missing.
    prior : priors.Dirichlet, optional
        A prior on the probabilities of each column's levels.
    """

    levels: Sequence[Sequence[Any]] | None = None
    unseen: str = "error"
    prior: priors.Dirichlet | None = None
    # The columns' labels, for error messages. `for_columns` fills them in.
    names: Sequence[Any] = field(default=(), kw_only=True, repr=False, compare=False)
    # For each column, the other spellings that the fit met, each with the position of its level.
    variants: Sequence[Any] = field(default=(), kw_only=True, repr=False, compare=False)

    params_type = CategoricalParams
    support = "a level that it knows (give all in `levels`, or use unseen='missing')"
    devices = ("cpu",)
    marginalizes = True

    def __post_init__(self) -> None:
        priors.check_prior(self, priors.Dirichlet)
        if self.unseen not in ("error", "missing"):
            raise ArgumentError(f"unseen must be 'error' or 'missing', but got {self.unseen!r}.")
        if self.levels is None:
            return
        if not np.iterable(self.levels) or any(np.ndim(column) != 1 for column in self.levels):
            raise ArgumentError(
                f"levels must be a list for each column, but got {self.levels!r}. If n columns "
                "have the same levels, pass [levels] * n."
            )
        object.__setattr__(self, "levels", [list(map(as_level, column)) for column in self.levels])

    @property
    def _n_levels(self) -> list[int]:
        """How many levels each column has. The list is empty until they are known."""
        return [len(column) for column in self.levels or ()]

    def _level_indices(self, rows: Array) -> Array:
        """Return each value's position among the levels of all columns, or −1 if it is no level."""
        levels = tuple(map(tuple, self.levels or ()))
        variants = tuple(tuple(map(tuple, column)) for column in self.variants)
        indices = np.empty(rows.shape, np.intp)
        offset = 0
        for j, (codes, positions) in enumerate(_sorted_codes(levels, variants)):
            nearest = np.minimum(codes.searchsorted(rows[:, j]), len(codes) - 1)
            indices[:, j] = np.where(codes[nearest] == rows[:, j], offset + positions[nearest], -1)
            offset += len(levels[j])
        return indices

    def _rows_of_levels(self, positions: Sequence[Array]) -> Array:
        """Return rows of levels, given an array of positions among its levels for each column."""
        assert self.levels is not None
        has_text = any(is_hashed(level) for column in self.levels for level in column)
        dtype = object if has_text else None
        pairs = zip(self.levels, positions, strict=True)
        return np.column_stack([np.array(column, dtype)[chosen] for column, chosen in pairs])

    def sufficient(self, rows: Array) -> Array:
        """Return the one-hot encoding of the rows, as a sparse array."""
        indices = self._level_indices(rows)
        known = indices >= 0
        row_starts = np.append(0, known.sum(axis=1).cumsum())
        shape = len(rows), sum(self._n_levels)
        return SparseRows((np.ones(known.sum()), indices[known], row_starts), shape=shape)

    def log_partition(self, eta: Array) -> Array:
        """Return zeros, (K,), since η holds log-probabilities that are normalised already."""
        return np.zeros(len(eta))

    def natural(self, params: CategoricalParams) -> Array:
        """Return η, the log-probabilities of all columns' levels side by side."""
        return np.log(np.hstack(params.probs))

    def from_mean(self, mean: Array) -> CategoricalParams:
        """Return each column's probabilities, given the mean of the one-hot encoding."""
        per_column = np.split(mean, np.cumsum(self._n_levels)[:-1], axis=1)
        return CategoricalParams(list(map(as_probabilities, per_column)))

    def _pseudo_counts(self, size: int) -> tuple[Array, float]:
        """Return the Dirichlet prior as its concentration less 1 for each level, with no count."""
        prior = self.prior or priors.Dirichlet(1)
        return np.full(size, prior.concentration - 1.0), 0.0

    def summarize(
        self, params: CategoricalParams, log_weights: Array, rows: Array, weights: Array | None
    ) -> None:
        """Leave all rows to the plain E-step, since the fused kernel needs a dense T(x)."""

    def shapes(self, n_components: int, n_columns: int) -> dict[str, Shape]:
        """Return the shape of `probs`: (K, all levels), or (K, d) until the levels are known."""
        return {"probs": (n_components, sum(self._n_levels) or n_columns)}

    def outside_support(self, rows: Array) -> Array | None:
        """Return a mask of the values that are not among the levels, or None if any is allowed."""
        if self.levels is None or self.unseen == "missing":
            return None
        return self._level_indices(rows) < 0

    def sample(self, params: CategoricalParams, labels: Array, rng: np.random.Generator) -> Array:
        """Draw a row of levels from each component in `labels`."""
        positions = np.empty((len(params.probs), len(labels)), np.intp)
        for column, probs in zip(positions, params.probs, strict=True):
            for k, size in zip(*np.unique(labels, return_counts=True), strict=True):
                column[labels == k] = rng.choice(probs.shape[1], size, p=probs[k] / probs[k].sum())
        return self._rows_of_levels(list(positions))

    def impute(self, params: CategoricalParams, rows: Array, resp: Array) -> Array:
        """Return the rows with each NaN replaced by the code of its likeliest level."""
        filled = rows.copy()
        for j, (codes, probs) in enumerate(zip(self._level_codes(), params.probs, strict=True)):
            is_missing = np.isnan(rows[:, j])
            for tile in tiles(rows, len(codes)):
                gaps = tile.start + np.flatnonzero(is_missing[tile])
                filled[gaps, j] = codes[np.dot(resp[gaps], probs).argmax(axis=1)]
        return filled

    def sample_missing(
        self, params: CategoricalParams, rows: Array, labels: Array, uniforms: Uniforms
    ) -> Array:
        """Return the rows with each NaN replaced by the code of a level drawn under `labels`."""
        filled, shares = rows.copy(), uniforms(rows.shape[1])
        for j, (codes, probs) in enumerate(zip(self._level_codes(), params.probs, strict=True)):
            is_missing = np.isnan(rows[:, j])
            for tile in tiles(rows, len(codes)):
                gaps = tile.start + np.flatnonzero(is_missing[tile])
                filled[gaps, j] = codes[choose_by_shares(probs[labels[gaps]], shares[gaps, j])]
        return filled

    def _level_codes(self) -> list[Array]:
        """Return the numbers that stand for each column's levels in rows, in the levels' order."""
        tables = _sorted_codes(tuple(map(tuple, self.levels or ())), ())
        return [codes[np.argsort(positions)] for codes, positions in tables]

    def domains(self) -> dict[str, Domain]:
        """Return the domain of `probs`: a matrix of probabilities for each column."""
        return {"probs": LevelProbabilities(self._n_levels)}

    def for_columns(self, schema: Schema) -> Self:
        """Return the family with these columns' names. Raise if its levels do not suit them."""
        check_numeric_columns(self, replace(schema, text=frozenset()))  # text is welcome here
        if self.levels is not None:
            are_distinct = all(0 < len(set(column)) == len(column) for column in self.levels)
            if not are_distinct or len(self.levels) != len(schema.names):
                raise ArgumentError(
                    "levels must hold a list of distinct values for each column, "
                    f"{len(schema.names)} in all, but got {self.levels!r}."
                )
        return replace(self, names=schema.headings)

    def invalid_values(self, rows: Array, missing: Array | None) -> InvalidValues | None:
        """Describe any integers that have lost digits as floats, or else any unsupported values."""
        magnitudes = np.abs(rows.astype(np.float64))
        inexact = (magnitudes >= MIN_WIDE_INTEGER) & (magnitudes < MAX_WIDE_INTEGER)
        if inexact.any():
            demand = "A level of 2⁵³ or more loses digits as a float"
            return InvalidValues(inexact, demand, "Read the column as integers, or as text.")
        return unsupported_values(self, rows, missing)

    def column_levels(self) -> Sequence[Sequence[Any]]:
        """Return the levels of each column, or [] until they are known."""
        return self.levels or []

    def mask_unseen(self, rows: Array) -> Array:
        """Return the rows with NaN for each value that is not a level, if `unseen` says so."""
        if self.levels is None or self.unseen != "missing":
            return rows
        return np.where(self._level_indices(rows) < 0, np.nan, rows)

    def number_levels(self, rows: Array) -> Array:
        """Return each value's position among its column's levels, or NaN if it is no level."""
        indices = self._level_indices(rows)
        offsets = np.cumsum([0, *self._n_levels[:-1]])
        return np.where(indices < 0, np.nan, indices - offsets)

    def survey(self, rows: Array, weights: Array | None) -> DistinctValues:
        """Return the distinct values of each column, up to one more than the limit."""
        columns = (np.unique(column).astype(np.float64) for column in rows.T)
        return DistinctValues(tuple(x[~np.isnan(x)][: MAX_LEVELS + 1] for x in columns))

    def bind(self, survey: DistinctValues, sample: ClusteredSample) -> Self:
        """Return the family with the levels that the survey found, unless they were given."""
        if self.levels is not None:
            return self
        levels, variants = [], []
        for name, codes in zip(self.names, survey.values, strict=True):
            if len(codes) > MAX_LEVELS:
                raise DataError(
                    f"Column {name!r} has over {MAX_LEVELS:,} levels, the limit of Categorical. "
                    "Drop it if it identifies rows, or group its values."
                )
            values = [level_of_code(code, sample.texts) for code in codes.tolist()]
            column_levels, column_variants = distinct_levels(values)
            warn_of_similar_levels(name, column_levels)
            levels.append(column_levels)
            variants.append(column_variants)
        return replace(self, levels=levels, variants=variants if any(variants) else ())

    def resumed(self, last: Any) -> Self:
        """Keep the last fit's levels, since its probabilities are in their order."""
        return replace(self, levels=self.levels or getattr(last, "levels", None))

    def coordinates(self, points: Array, sample: Array) -> Array:
        """Return a one-hot encoding of the values that are commonest in the sample."""
        blocks = []
        for column, sample_column in zip(points.T[:, :, None], sample.T, strict=True):
            values, counts = np.unique(sample_column, return_counts=True)
            commonest = values[np.argsort(-counts, kind="stable")[:_MAX_SEEDING_LEVELS]]
            blocks.append(np.where(np.isnan(column), np.nan, column == commonest))
        return np.hstack(blocks)

    def typical(self, params: CategoricalParams) -> Array:
        """Return each component's likeliest level in each column, (K, d)."""
        return self._rows_of_levels([probs.argmax(axis=1) for probs in params.probs])

    def outcomes(self, n_columns: int) -> Outcomes:
        """Return that each column takes any of its levels, in any combination."""
        return Outcomes.of_independent(np.array(self._n_levels, float))


@lru_cache(16)
def _sorted_codes(
    levels: tuple[tuple[Any, ...], ...], variants: tuple[tuple[tuple[Any, int], ...], ...]
) -> list[tuple[Array, Array]]:
    """Return the sorted codes that each column may hold, with the position of each one's level."""
    tables = []
    for column_levels, column_variants in zip_longest(levels, variants, fillvalue=()):
        spellings = [*((level, i) for i, level in enumerate(column_levels)), *column_variants]
        codes = np.array([level_code(value) for value, _ in spellings], float)
        positions = np.array([position for _, position in spellings])
        order = np.argsort(codes)
        tables.append((codes[order], positions[order]))
    return tables
