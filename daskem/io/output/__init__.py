"""The writers of per-row results, and the checks that an output destroys nothing."""
