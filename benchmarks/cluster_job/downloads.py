"""What one pass downloads from S3, beside what it needs. The server counts the bytes."""

import s3fs
import zarr

import daskem
from benchmarks.cluster_job.data import draw_table, small_model, upload_parquet
from benchmarks.cluster_job.services import BUCKET, print_table

N_FILES, FILE_ROWS = 8, 250_000
SELECTIONS = {"all 16": list(range(16)), "2 of 16": [3, 11]}


def parquet_cases(row_group_rows):
    url = f"{BUCKET}/groups-of-{row_group_rows}"
    footers = [
        upload_parquet(f"{url}/{i}.parquet", draw_table(FILE_ROWS, seed=i), row_group_rows)
        for i in range(N_FILES)
    ]
    groups = [footer.row_group(i) for footer in footers for i in range(footer.num_row_groups)]
    for label, used in SELECTIONS.items():
        needed = sum(group.column(j).total_compressed_size for group in groups for j in used)
        yield f"Parquet, row groups of {row_group_rows:,}", label, url, used, needed


def zarr_cases(chunk_columns):
    url = f"{BUCKET}/chunks-of-{chunk_columns}.zarr"
    rows = draw_table(N_FILES * FILE_ROWS).to_pandas()
    zarr.create_array(
        url,
        data=rows.to_numpy(),
        chunks=(FILE_ROWS, chunk_columns),
        attributes={"columns": list(rows)},
    )
    sizes = s3fs.S3FileSystem().du(f"{url}/c", total=False)
    for label, used in SELECTIONS.items():
        chunks = {str(j // chunk_columns) for j in used}
        needed = sum(size for path, size in sizes.items() if path.rpartition("/")[2] in chunks)
        yield f"Zarr, chunks of {chunk_columns} columns", label, url, used, needed


def measure(traffic, store, label, url, used, needed):
    """Open a store and score it once, which reads its metadata and makes one pass."""
    model = small_model(draw_table(5000).select(used))
    before = traffic.read()
    model.score(daskem.read(url))
    n_requests, n_bytes = traffic.read() - before
    sizes = f"{needed / 1e6:.1f}", f"{n_bytes / 1e6:.1f}", f"{n_bytes / needed:.3f}"
    return store, label, *sizes, f"{n_requests:,}"


def report(client, traffic):
    cases = [*parquet_cases(125_000), *parquet_cases(10_000), *zarr_cases(16), *zarr_cases(2)]
    print_table(
        ["Store", "Columns", "Needed, MB", "Downloaded, MB", "Ratio", "Requests"],
        (measure(traffic, *case) for case in cases),
    )
