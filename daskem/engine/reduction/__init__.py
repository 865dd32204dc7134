"""The tree reduction that runs each pass as a Dask graph."""
