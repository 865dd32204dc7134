"""Cubes: an xarray DataArray or Dataset, taken as a table that has a row for each cell.

The `layout` says which variables and dimensions are the columns. The other dimensions form the
`grid` of cells, and a `Cube` uses that to put results back on the input's coordinates.
"""
