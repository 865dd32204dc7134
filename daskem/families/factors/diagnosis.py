"""The two ways in which a factor analyser's noise variance can vanish.

In a *Heywood case* (Heywood, 1931) a factor becomes a copy of one column. The other columns still
leave that column uncertain, so the likelihood is finite and the fit is sound. In a *collapse* they
determine it, or it is constant, and only the floor keeps the likelihood finite.
"""

from collections.abc import Sequence

import numpy as np

from daskem.errors import format_components
from daskem.families.capabilities import Boundary, Caveat, SplitByValue
from daskem.families.factors.components import Components, FactorParams
from daskem.families.single_values import describe_single_values
from daskem.kernels.arrays import Array

# A noise variance under this share of its column's variance given the others is a Heywood case.
# EM nears zero only slowly, and tens of thousands of rows could not tell such a share from it.
_MAX_HEYWOOD_SHARE = 0.01
_MAX_NAMED = 10  # columns in one message


def mark_heywood_cases(params: FactorParams) -> Array:
    """Return a mask, (K, d), of the columns that the factors explain entirely."""
    explained = params.noise_variances * (Components.of(params).projections ** 2).sum(axis=2)
    return 1 - explained < _MAX_HEYWOOD_SHARE


def describe_problems(
    params: FactorParams, counts: Array, floor: Array, columns: Sequence[str]
) -> list[str]:
    """Describe the collapses and the Heywood cases of the components whose `counts` are not 0."""
    noise = params.noise_variances
    is_used = (counts > 0)[:, None]
    is_heywood = is_used & mark_heywood_cases(params)
    is_flat = is_used & (noise <= 2 * floor) & ~is_heywood
    is_always_flat = is_flat.any(axis=0) & (is_flat == is_used).all(axis=0)

    problems: list[str] = []
    if is_always_flat.any():
        problem = (
            "Within every component, these columns are constant or determine one another: "
            f"{_names(columns, is_always_flat)}. The likelihood then depends on the floor of the "
            "noise variances. Drop the redundant columns, and give a column with few distinct "
            "values its own family in a Product."
        )
        is_constant = ((params.loadings**2).sum(axis=1) <= floor).all(axis=0, where=is_used)
        differs = np.ptp(params.means[counts > 0], axis=0) ** 2 > floor.min(axis=0)
        kind = SplitByValue if (is_always_flat & is_constant & differs).any() else Caveat
        problems.append(kind(problem))
    if collapsed := np.flatnonzero((is_flat & ~is_always_flat).any(axis=1)).tolist():
        is_single = is_flat & ~is_always_flat & ((params.loadings**2).sum(axis=1) <= floor)
        places = describe_single_values(is_single, params.means, columns)
        problems.append(
            f"{format_components(collapsed)} collapsed onto repeated values or too few rows, so "
            "the likelihood depends on the floor of the noise variances. "
            f"{places}Use fewer components or fewer factors."
        )
    if is_heywood.any():
        problem = (
            f"In {format_components(np.flatnonzero(is_heywood.any(axis=1)), 'component')}, the "
            "factors explain some of these columns entirely: "
            f"{_names(columns, is_heywood.any(axis=0))}. This is a Heywood case. The density is "
            "valid, but do not interpret the noise variances that are nearly 0. Fewer factors or "
            "more rows may avoid it."
        )
        problems.append(Boundary(problem))
    return problems


def _names(columns: Sequence[str], mask: Array) -> str:
    """List the first few of the columns that a mask marks."""
    names = [columns[j] for j in np.flatnonzero(mask).tolist()]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
