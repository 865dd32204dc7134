"""How estimators show themselves: without credentials, and once fitted, as a table."""

from typing import Any

from sklearn import get_config

from daskem.display.pages import render
from daskem.model.fitted import FittedModel
from daskem.redaction import SecretURL, without_credentials
from daskem.workflows.reports import model_views


def hide_credentials(params: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's settings with a checkpoint's URL that prints no credentials.

    Every repr and diagram, of a pipeline too, is made from the values that `get_params` gives.
    """
    url = params.get("checkpoint")
    if type(url) is str and without_credentials(url) != url:
        return params | {"checkpoint": SecretURL(url)}
    return params


def shows_table(estimator: Any) -> bool:
    """Return whether a notebook shows an estimator's components, and not scikit-learn's diagram."""
    return hasattr(estimator, "n_passes_") and get_config()["display"] == "diagram"


def html_table(fitted: FittedModel) -> str:
    """Return the table of a model's components that a notebook shows."""
    return render("notebook.html", views=model_views(fitted, max_rows=40, max_columns=20))
