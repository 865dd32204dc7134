"""The reader of `pyarrow.dataset` objects, whatever their format and file system."""
