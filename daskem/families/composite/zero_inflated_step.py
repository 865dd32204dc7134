"""The M-step of zero-inflated negative binomials, whose dispersion is estimated.

For small counts, more structural zeros, a higher mean and less dispersion fit almost equally well.
A step in one of them at a time would crawl along that ridge. So the mean μ and the share π of
structural zeros are solved exactly for each size r, and Newton's method climbs the remaining
*profile* likelihood in ln r.
"""

import numpy as np

from daskem.families.discrete.negative_binomial import MIN_DISPERSION, NegativeBinomialParams
from daskem.kernels.arrays import Array

_DIFFERENCE = 1e-3  # in ln r, over which the profile's curvature is measured
_SHARES = np.geomspace(0.002, 1, 28)  # of Newton's step; it ends at the first past the peak
_MAX_MEAN_STEPS = 60  # of Newton's method, which at worst halves the distance with each
_MEAN_TOLERANCE = 1e-9  # of a relative step, after which the error is about its square


@np.errstate(all="ignore")
def profile_step(
    params: NegativeBinomialParams,
    quadratic: Array,
    *,
    n_zeros: Array,
    n_values: Array,
    is_free: Array,
    otherwise: NegativeBinomialParams,
) -> NegativeBinomialParams:
    """Return the parameters after one step in ln r, cut to a length of 1.

    `quadratic` is the result of `to_quadratic`, and the numbers of zeros and of all values are
    (K, d). A component that is not `is_free`, (K,), or a column of zeros, gets `otherwise`.
    """
    _, totals, slopes_at_one, curvatures = quadratic.transpose(1, 0, 2)
    of_all, of_positive = totals / n_values, totals / (n_values - n_zeros)

    def slopes_after(steps: Array) -> Array:
        """Return the profile's slope after each of some steps in ln r, (S, K, d)."""
        log_sizes = steps - np.log(params.dispersions)
        sizes = np.exp(log_sizes)
        means = _best_means(sizes, of_all, of_positive)
        # At the best μ and π, Σx / μ of the values are counts, and the others structural zeros.
        of_counts = totals / means * sizes * np.log1p(means / sizes)
        return slopes_at_one + curvatures * log_sizes - of_counts

    below, slopes, above = slopes_after(_DIFFERENCE * np.array([-1, 0, 1])[:, None, None])
    steps = slopes / np.maximum((below - above) / (2 * _DIFFERENCE), np.abs(slopes) + 1e-300)
    # Where π reaches 0 the profile bends sharply, and Newton's step would go far past its peak.
    is_rising = slopes_after(_SHARES[:, None, None] * steps) * steps > 0
    steps *= _SHARES[np.cumprod(is_rising[:-1], axis=0).sum(axis=0)]
    dispersions = np.maximum(params.dispersions * np.exp(-steps), MIN_DISPERSION)
    means = _best_means(1 / dispersions, of_all, of_positive)
    is_solved = is_free[:, None] & (means > 0) & np.isfinite(means * dispersions)
    return NegativeBinomialParams(
        np.where(is_solved, means, otherwise.means),
        np.where(is_solved, dispersions, otherwise.dispersions),
    )


@np.errstate(all="ignore")
def halve_step(
    probs: Array, old: NegativeBinomialParams, new: NegativeBinomialParams
) -> tuple[Array, NegativeBinomialParams]:
    """Return π and the parameters half way along the ridge, given the old and new π, (2, K, d).

    Along the ridge, neither the mean of all values nor the chance of a positive one changes.
    """
    means = np.stack([old.means, new.means])
    sizes = 1 / np.stack([old.dispersions, new.dispersions])
    of_all = ((1 - probs) * means).mean(axis=0)
    chances = (probs - 1) * np.expm1(-sizes * np.log1p(means / sizes))
    # A step that ends at π = 0 has left the ridge, since its counts alone give too many zeros.
    above_zero = np.where(probs[1] > 0, chances.mean(axis=0), chances[0])
    dispersions = (old.dispersions + new.dispersions) / 2
    on_ridge = _best_means(1 / dispersions, of_all, of_all / above_zero)
    # A value that has not moved may be fixed, or a π of 0.
    follows = (probs[0] != probs[1]) & (old.means != new.means) & (on_ridge > 0)
    return (
        np.where(follows, 1 - of_all / on_ridge, probs.mean(axis=0)),
        NegativeBinomialParams(np.where(follows, on_ridge, means.mean(axis=0)), dispersions),
    )


def _best_means(sizes: Array, of_all: Array, of_positive: Array) -> Array:
    """Return the best μ for some sizes, given the means of all values and of those above zero.

    It solves μ = `of_positive` · (1 − p₀), but is at least `of_all`, where π is 0. The equation is
    convex, so Newton's method falls to its root from above.
    """
    means = np.maximum(of_positive, of_all)
    for _ in range(_MAX_MEAN_STEPS):
        log_p0 = -sizes * np.log1p(means / sizes)
        slopes = 1 - of_positive * np.exp(log_p0) / (1 + means / sizes)
        steps = (means + of_positive * np.expm1(log_p0)) / np.maximum(slopes, 1e-300)
        last, means = means, np.maximum(means - steps.clip(0), of_all)
        if not (last - means > _MEAN_TOLERANCE * means).any():
            break
    return means
