"""How an estimator shows itself: while it is fitted, and afterwards in a notebook."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config

from daskem.display.events import FitStatus
from daskem.display.pages import render
from daskem.display.views import View, model_view, selection_view
from daskem.em.iteration.plain import EMState
from daskem.redaction import SecretURL, without_credentials
from daskem.workflows.reports import describe


def fit_status(run: EMState | None) -> FitStatus:
    if run is None:
        return FitStatus("finding a start")
    history, summary = run.history, run.summary
    gain = f", gain {history[-1] - history[-2]:.1e}" if len(history) > 1 else ""
    return FitStatus(
        f"iteration {len(history) - 1}, objective {history[-1]:.6f}{gain}",
        run.n_iter,
        history[-1],
        () if summary is None else summary.counts / summary.weight,
        "converged" if run.converged else "not converged",
    )


def views_of(estimator: Any, most_rows: int, most_columns: int) -> list[View]:
    found = [model_view(describe(estimator), most_rows, most_columns)]
    if hasattr(estimator, "selection_"):
        found.append(selection_view(estimator.selection_, most_rows // 4))
    return found


class Presented:
    """After a fit, a table of the components takes the place of scikit-learn's diagram."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name. A checkpoint's URL does not print its credentials."""
        params: dict[str, Any] = super().get_params(deep)  # type: ignore[misc]
        # Every repr and diagram, of a pipeline too, is made from these values.
        if type(url := params.get("checkpoint")) is str and without_credentials(url) != url:
            params["checkpoint"] = SecretURL(url)
        return params

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram: Callable[[], str] = super()._repr_html_  # type: ignore[misc]
        return self._table_html if self._has_a_table() else diagram

    def _repr_mimebundle_(self, **options: Any) -> Any:
        if not self._has_a_table():
            return super()._repr_mimebundle_(**options)  # type: ignore[misc]
        return {"text/plain": repr(self), "text/html": self._table_html()}

    def _has_a_table(self) -> bool:
        return hasattr(self, "n_passes_") and get_config()["display"] == "diagram"

    def _table_html(self) -> str:
        views = views_of(getattr(self, "best_estimator_", self), 40, 20)
        return render("notebook.html", views=views)
