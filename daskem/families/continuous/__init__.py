"""Families of amounts, proportions and directions."""
