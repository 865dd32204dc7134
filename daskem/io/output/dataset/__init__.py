"""Parquet datasets: folders of parts that the workers write, with or without hive partitions."""
