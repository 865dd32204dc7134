"""Arrays, stores, DataFrames and cubes, each turned into an `InputTable`."""
