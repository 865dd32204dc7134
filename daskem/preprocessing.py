"""Steps that an estimator's `preprocess` fits to the rows, and then applies to every input."""

from daskem.families.steps import PCA, Normalize, Standardize

__all__ = ["PCA", "Normalize", "Standardize"]
