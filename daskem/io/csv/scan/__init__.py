"""The one pass over text files that opens them.

`files` divides it among tasks, each of which scans some `ranges` of bytes, and puts their results
into a `scanned_file`. Only where those call for it, `summaries` reads again to find rows of totals,
and `faults` to find the cells that keep columns from being numbers.
"""
