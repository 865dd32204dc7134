"""Number a model's components as an earlier model does, by the columns that the two share."""
