"""Bring the rows of each group together, and return the groups' results to their rows."""
