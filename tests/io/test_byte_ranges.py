"""Ranges of bytes are fetched exactly, and joined only where that wastes little."""

import os
from itertools import accumulate

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskem.io.byte_ranges import ByteRange, RangeFile, coalesce, read_range
from daskem.io.paths import FilePath

CONTENT = np.random.default_rng(0).bytes(20_000)


@given(st.lists(st.integers(0, 300), max_size=40))
def test_joined_ranges_cover_the_wanted_bytes_and_few_others(steps):
    bounds = list(accumulate(steps))
    wanted = list(map(ByteRange, bounds[::2], bounds[1::2]))
    joined = coalesce(reversed(wanted))
    wanted_bytes = {byte for start, stop in wanted for byte in range(start, stop)}
    assert wanted_bytes <= {byte for start, stop in joined for byte in range(start, stop)}
    assert sum(piece.length for piece in joined) <= 1.05 * len(wanted_bytes)


def test_the_smallest_gaps_are_joined_first():
    wanted = [ByteRange(0, 100), ByteRange(115, 200), ByteRange(200, 300), ByteRange(310, 400)]
    assert coalesce(wanted) == [(0, 100), (115, 400)]


@given(st.lists(st.tuples(st.integers(0, 21_000), st.integers(0, 9000)), max_size=8))
def test_a_file_object_reads_as_the_file_does(reads):
    fsspec.filesystem("memory").pipe("/ranges.bin", CONTENT)
    file = RangeFile(FilePath.of("memory://ranges.bin").version())
    file.prefetch([ByteRange(1000, 9000), ByteRange(15_000, 25_000)])
    for start, length in reads:
        file.seek(start)
        assert file.read(length) == CONTENT[start : start + length]
    file.seek(-5000, os.SEEK_END)
    assert file.read() == CONTENT[-5000:]


def test_a_range_that_arrives_short_is_an_error(tmp_path):
    (tmp_path / "x").write_bytes(CONTENT)
    file = FilePath.of(tmp_path / "x").version()
    (tmp_path / "x").write_bytes(CONTENT[:150])
    with pytest.raises(OSError, match="only 50 of 100 bytes"):
        read_range(file, ByteRange(100, 200))
