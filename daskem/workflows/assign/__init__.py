"""`assign` and `daskem predict`: everything about each row from one read, beside its keys."""
