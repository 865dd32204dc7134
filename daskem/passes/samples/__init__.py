"""Bounded samples of the rows: how they are drawn, and the weighted sample that results."""
