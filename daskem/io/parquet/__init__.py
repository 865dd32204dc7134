"""The reader of Parquet files and datasets."""
