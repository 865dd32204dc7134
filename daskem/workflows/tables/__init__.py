"""The choice of a table's columns, weights and labels for a model."""
