"""Whole tasks, such as a fit or a prediction, as functions of a table and a model."""
