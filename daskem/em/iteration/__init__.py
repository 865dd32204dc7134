"""Strategies that take one start to a local optimum."""
