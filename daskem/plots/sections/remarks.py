"""The sentences without which a report's figures or pictures could be misread."""

from daskem.families.elliptical.cosine_kmeans import CosineKMeansFamily
from daskem.model.fitted import FittedModel
from daskem.preprocessing import Normalize
from daskem.workflows.inspection import Inspection


def model_remarks(fitted: FittedModel, *, n_shown: int) -> list[str]:
    """Return what a reader must know of this kind of model to read its clusters."""
    model = fitted.model
    remarks = []
    if n_shown < len(fitted.used_components):
        remarks.append(
            f"The report shows only the {n_shown} largest clusters, and “overall” means those. "
            "The command daskem info --json gives every component's weight and means."
        )
    if fitted.was_weighted:
        column = fitted.inputs.weights_column
        remarks.append(
            f"The training rows had weights{f', in the column {column!r}' if column else ''}. So "
            "the sizes and the log-likelihood count weight, and not rows."
        )
    if model.groups is not None:
        remarks.append(
            f"All rows with the same value of {model.groups!r} form a group, and belong to one "
            "cluster. The sizes count groups."
        )
    if model.has_covariates:
        remarks.append(
            "A row's chance of being in each cluster depends on its covariates. The sizes and the "
            "pictures are averages over the covariates of the training rows."
        )
    normalizes = any(isinstance(step, Normalize) for step in fitted.inputs.steps)
    if normalizes or isinstance(model.family, CosineKMeansFamily):
        remarks.append("The means and spreads are those of rows that were scaled to length 1.")
    return remarks


def describe_sample(fitted: FittedModel, inspection: Inspection) -> str:
    """Return which of the given rows the pictures are based on, and how much each one counts."""
    n_drawn, n_rows = len(inspection.rows), inspection.sample.n_rows
    rows = f"all {n_rows:,}" if n_drawn == n_rows else f"{n_drawn:,} of the {n_rows:,}"
    sentences = [f"The pictures are based on {rows} given rows."]
    if inspection.has_weights:
        sentences.append("Each row counts by its weight.")
    if fitted.model.groups is not None:
        sentences.append("The rows of a group share its weight equally.")
    return " ".join(sentences)
