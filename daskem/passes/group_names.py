"""A bounded sample of the names of groups, in which to look for one name in two spellings.

It keeps the names whose stems have the smallest hashes. So it has all spellings of each stem that
it has, wherever their rows lie.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from daskem.core.columns.spellings import normalize_text, stem_of
from daskem.core.rows import Rows
from daskem.passes.missing import is_counted

_MAX_NAMES = 10_000


@dataclass(frozen=True)
class GroupNames:
    """Some distinct names, each after the hash of its stem, in order."""

    pairs: tuple[tuple[int, str], ...]

    @classmethod
    def of(cls, pairs: set[tuple[int, str]]) -> Self:
        """Return the sample of these pairs."""
        return cls(tuple(sorted(pairs)[:_MAX_NAMES]))

    def __add__(self, other: Self) -> Self:
        return self.of({*self.pairs, *other.pairs})

    @property
    def names(self) -> list[str]:
        """The names, without their hashes."""
        return [name for _, name in self.pairs]


@dataclass(frozen=True)
class SampleGroupNames:
    """The reduction that gives the `GroupNames` of the rows that count."""

    label: ClassVar[str] = "survey"
    missing: str

    def __call__(self, rows: Rows) -> GroupNames | None:
        """Return the sample of these rows' groups, or None if the rows hold no text."""
        if not rows.texts:
            return None
        keys = np.unique(rows.roles["groups"][is_counted(rows, self.missing)]).tolist()
        names = (normalize_text(x) for x in map(rows.texts.get, keys) if isinstance(x, str))
        return GroupNames.of(
            {(xxh3_64_intdigest(stem_of(x).encode(errors="replace")), x) for x in names}
        )
