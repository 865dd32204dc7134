"""The readers of Zarr, HDF5, netCDF and `.npy`.

Each describes its file's arrays (`contents`), chooses those that make a table, and cuts them into
blocks (`tables`). `stacking` joins the tables of several files.
"""
