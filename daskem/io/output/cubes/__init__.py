"""Write a cube to Zarr or netCDF, through the same staging and commit as any other output.

xarray writes the variables that the cube has already (`contents`). Any rows of results are then
put in the place of their cells, a block at a time (`destinations`). A cube can also become
a table with a row for each cell (`cells`).
"""
