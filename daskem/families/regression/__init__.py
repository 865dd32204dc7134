"""Families that model one column given others."""
