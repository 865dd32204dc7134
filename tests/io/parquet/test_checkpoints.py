"""A Parquet dataset is cut into the blocks that a checkpoint of the last release recorded."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskem import GaussianMixture, read
from tests.helpers import STORED


def write_days(folder):
    """Write a dataset of several blocks, in which so few rows count that a checkpoint is small."""
    numbers = np.arange(30_000)
    is_masked = numbers % 101 != 0
    columns = {
        "a": pa.array(numbers % 11 + 8.0 * (numbers % 3), mask=is_masked),
        "b": pa.array(numbers % 13 * 1.0, mask=is_masked),
        "t": numbers,
        **{f"unused {j}": pa.nulls(len(numbers), pa.int8()) for j in range(126)},
    }
    for day in (1, 2):
        (folder / f"day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / f"day={day}" / "p.parquet", row_group_size=3000)


@pytest.mark.slow
def test_a_released_checkpoint_of_a_filtered_dataset_resumes(tmp_path):
    write_days(tmp_path / "days")
    table = read(tmp_path / "days", ["a", "b"], filters=[("t", ">=", 7000)])
    assert len(table.blocks) == 8
    model = GaussianMixture(3, random_state=0)
    expected = model.fit(table).log_likelihood_
    checkpoint = shutil.copy(STORED / "row_groups_v2.ckpt", tmp_path)
    model.set_params(checkpoint=checkpoint).fit(table)
    assert model.log_likelihood_ == pytest.approx(expected, rel=1e-3)
