"""An estimator as the plain values that model files and checkpoints store."""

from typing import Any

from daskem.storage.model_record import SavedModel


def saved_model(estimator: Any) -> SavedModel:
    """Return a fitted estimator as plain values. A user's subclass is saved as daskem's class."""
    cls: Any = next(c for c in type(estimator).__mro__ if c.__module__.startswith("daskem."))
    settings = estimator.get_params(deep=False)
    return SavedModel(
        estimator=cls.__name__,
        settings={name: settings[name] for name in cls._get_param_names()},
        attributes={name: value for name, value in vars(estimator).items() if name.endswith("_")},
    )


def flat_settings(estimator: Any) -> dict[str, Any]:
    """Return an estimator's class and settings, with any inner estimator's as `estimator__tol`."""
    settings = {"class": type(estimator).__name__, **estimator.get_params(deep=False)}
    if "estimator" in settings:
        inner = flat_settings(settings.pop("estimator"))
        settings |= {f"estimator__{name}": value for name, value in inner.items()}
    return settings
