"""Arrays, stores, DataFrames and cubes, each turned into a `Table`."""
