"""The clusters in words: how many there are and why, and what sets each of them apart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from daskem.display.searches import candidate_labels, criterion_name
from daskem.display.views import format_share
from daskem.errors import format_count
from daskem.kernels.arrays import Array
from daskem.model.findings import mentioned_components
from daskem.model.fitted import FittedModel
from daskem.plots.sections.certainty import Certainty
from daskem.plots.sections.columns import ColumnProfile

_MAX_TRAITS = 3  # columns that one cluster's description names
_MIN_STANDARD_SCORE = 0.2  # a smaller difference is what statisticians call less than small

#: A statement about a cluster: its subject, such as a column's name, and the rest of it.
Trait: TypeAlias = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """What the page says of one cluster."""

    component: int
    title: str
    share: float
    size: str
    traits: Sequence[Trait]
    firmness: str
    has_warning: bool  # whether a warning of the fit mentions its component


def describe_count(fitted: FittedModel) -> list[str]:
    """Return the sentences that say how many clusters there are, and who decided that."""
    k, n_used = fitted.n_components, len(fitted.used_components)
    sentences = [f"The model has {format_count(k, 'component')}."]
    if n_used < k:
        sentences = [f"The model uses {n_used:,} of its {k:,} components. The rest hold no rows."]
    if fitted.model.noise:
        sentences.append("A further component takes the noise: rows that fit none of the others.")
    selection = fitted.record.selection if fitted.record else None
    if selection is not None and len(set(selection["n_components"])) > 1:
        sentences.append(_describe_choice(selection))
        if fitted.online and fitted.online.n_batches > 1:
            sentences.append("That search is old: the model has been updated with new rows since.")
    elif fitted.model.rule.prunes:
        sentences.append(
            f"The limit of {k:,} was given, and the Bayesian fit chose how many to use."
        )
        if n_used == k:
            sentences.append("It used them all, so a higher limit may give more.")
    else:
        sentences.append(
            f"The number {k:,} was given, not chosen by a search, so it is no evidence of how many "
            "clusters the data holds."
        )
    return sentences


def _describe_choice(selection: Mapping[str, Any]) -> str:
    """Return the sentences on how a search chose the number of components, and how narrowly."""
    sizes, ranks, scores = (selection[name] for name in ("n_components", "ranks", "scores"))
    name = criterion_name(selection)
    winner = int(np.argmax(ranks == 1))
    labels, tried = candidate_labels(selection), np.unique(sizes)

    def describe(i: int) -> str:
        """Return a candidate's number of components, with any other settings."""
        return f"{sizes[i]} ({labels[i]})" if labels[i] else str(sizes[i])

    choices = f"from {tried[0]} to {tried[-1]}"
    if (np.diff(tried) > 1).any():
        choices = f"among {len(tried)} numbers {choices}"
    text = f"The number {describe(winner)} was chosen by {name}, {choices}."
    others = np.flatnonzero((ranks > 0) & (sizes != sizes[winner]))
    if not len(others):
        return f"{text} Every candidate with another number was degenerate or failed."
    second = others[ranks[others].argmin()]
    rival = describe(second)
    margin = abs(scores[second] - scores[winner])
    margin_text = f"{margin:,.1f}" if margin >= 1 else f"{margin:.2g}"
    return f"{text} The next best number was {rival}, whose {name} is worse by {margin_text}."


def describe_clusters(
    fitted: FittedModel,
    shown: Array,
    *,
    profiles: Sequence[ColumnProfile],
    certainty: Certainty | None,
    describe_component: Callable[[int], list[Trait]],
) -> list[Cluster]:
    """Return the shown clusters and any noise. `describe_component` gives a family's own words."""
    scores = np.array([_telling_scores(profile) for profile in profiles]).reshape(-1, len(shown))
    clusters = []
    for i, k in enumerate(shown.tolist()):
        order = np.argsort(-scores[:, i], kind="stable")[:_MAX_TRAITS]
        traits = [_trait(profiles[j], i) for j in order if scores[j, i] >= _MIN_STANDARD_SCORE]
        traits = [*describe_component(k), *traits]
        if profiles and not traits and len(shown) > 1:
            traits = [("Every column", "has a mean near the overall mean")]
        name = fitted.component_names[k] if fitted.component_names else None
        title = f"Cluster {k}" if name is None else f"Cluster {k}: {name}"
        clusters.append(_cluster(fitted, k, title=title, traits=traits, certainty=certainty))
    if fitted.model.noise:
        traits = [("Outliers", "that fit none of the clusters")]
        k = fitted.n_components
        clusters.append(_cluster(fitted, k, title="Noise", traits=traits, certainty=certainty))
    return clusters


def _cluster(
    fitted: FittedModel, k: int, *, title: str, traits: list[Trait], certainty: Certainty | None
) -> Cluster:
    """Return a cluster with its size, and with how firmly its rows belong to it."""
    share = float(fitted.shares[k])
    findings = fitted.record.findings if fitted.record else None
    firmness = ""
    if certainty is not None and (found := certainty.of_component(k)):
        firm_share, rival = found
        firmness = f"{format_share(firm_share)} belong firmly."
        if rival is not None:
            other = "the noise" if rival == fitted.n_components else f"cluster {rival}"
            firmness += f" The others overlap most with {other}."
    return Cluster(
        component=k,
        title=title,
        share=share,
        size=_describe_size(fitted, share),
        traits=traits,
        firmness=firmness,
        has_warning=any(k in mentioned_components(finding) for finding in findings or ()),
    )


def _describe_size(fitted: FittedModel, share: float) -> str:
    """Return a share of the training rows, and their number where the weights leave that clear."""
    record = fitted.record
    if record is None:
        return format_share(share)
    if fitted.was_weighted:
        return f"{format_share(share)} of the weight"
    if fitted.online and fitted.online.n_batches > 1:  # in whose share older rows may have faded
        return format_share(share)
    if fitted.model.groups is not None:
        count = format_count(round(share * (record.n_groups or record.effective_size)), "group")
    else:
        count = format_count(round(share * (record.n_rows - record.n_omitted)), "row")
    return f"{format_share(share)}, about {count}"


def _telling_scores(profile: ColumnProfile) -> Array:
    """Return how far each component lies from all rows in a column, or in its oddest level."""
    return np.abs(profile.standard_scores).max(axis=1) * (profile.weights > 0)


def _trait(profile: ColumnProfile, i: int) -> Trait:
    """Return how the i-th shown component differs from all rows in one column."""
    scores, overall = profile.standard_scores[i], profile.overall_means
    if profile.levels:
        # Of two levels, the rarer is usually the one of interest, such as "yes" for churn.
        level = int(overall.argmin() if len(overall) == 2 else np.abs(scores).argmax())
        level = 1 if profile.is_binary else level
        own, usual = format_share(profile.means[i, level]), format_share(overall[level])
        return profile.name, f"is “{profile.levels[level]}” in {own}, against {usual} overall"
    own, usual = profile.format_number(profile.means[i, 0]), profile.format_number(overall[0])
    direction = "high" if scores[0] > 0 else "low"
    return profile.name, f"is {direction}: {own} on average, against {usual} overall"
