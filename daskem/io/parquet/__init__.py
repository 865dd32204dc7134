"""The reader of Parquet files, of folders with hive partitions, and of Delta tables."""
