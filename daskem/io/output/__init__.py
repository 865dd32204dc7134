"""The writers of per-row results."""
