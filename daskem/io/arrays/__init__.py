"""The readers of Zarr, HDF5, netCDF and `.npy`."""
