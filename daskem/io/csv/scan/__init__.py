"""The one pass over text files that opens them.

`files` divides it among tasks, each of which scans some `ranges` of bytes. `faults` then finds the
cells that keep columns from being numbers.
"""
