"""Standard errors, intervals, and the summary of a model's estimates."""
