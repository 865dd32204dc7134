"""Families that are built from other families."""
