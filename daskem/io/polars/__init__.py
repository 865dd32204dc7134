"""Polars LazyFrames, read as tables whose blocks the workers compute.

A block is a slice of the query where Polars reads only that slice (`plans`). Any other query runs
once, and a block is then a slice of its stored result (`results`). Polars is imported only by the
functions that are given a query.
"""
