"""Everything that touches Dask: inputs, the one reduction, and lazy per-row outputs."""
