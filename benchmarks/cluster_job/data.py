"""The tables of the benchmark: eight overlapping clusters, in columns x0, x1 and so on."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import s3fs

import daskem

K = 8


def draw_table(n_rows, n_columns=16, seed=0):
    """Return rows of the same clusters, whatever the seed."""
    centres = np.random.default_rng(0).normal(0, 4 / np.sqrt(n_columns), (K, n_columns))
    rng = np.random.default_rng([1, seed])
    rows = centres[rng.integers(K, size=n_rows)] + rng.normal(size=(n_rows, n_columns))
    return pa.table({f"x{j}": column for j, column in enumerate(rows.T)})


def with_keys(table, first_row=0):
    """Add a whole number and a text that identify each row."""
    ids = pa.array(np.arange(first_row, first_row + len(table)))
    return table.append_column("id", ids).append_column("customer", ids.cast(pa.string()))


def upload_parquet(url, table, row_group_rows):
    """Write a Parquet file to S3, and return its footer."""
    footers = []
    with s3fs.S3FileSystem().open(url, "wb") as file:
        pq.write_table(table, file, row_group_size=row_group_rows, metadata_collector=footers)
    return footers[0]


def small_model(table, **settings):
    """Return a mixture of the table's first rows, fitted in this process."""
    rows = table.slice(0, 5000).to_pandas()
    return daskem.GaussianMixture(K, random_state=0, **settings).fit(rows)
