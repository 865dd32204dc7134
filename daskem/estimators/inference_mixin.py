"""The methods that say how precise the estimates of a fit by EM are."""


class InferenceMixin:
    """Adds standard errors and a summary to an `EMEstimator`."""
