"""Make the reader of text cut small files as it cuts huge ones."""

from contextlib import contextmanager

import pytest


@contextmanager
def tiny_cuts(block_cells=40, range_bytes=64, piece_bytes=48, look_back_bytes=32):
    """Leave no file to the client, and use ranges, pieces and blocks of these sizes."""
    sizes = {
        "loading._MAX_SMALL_BYTES": 0,
        "text_file._BLOCK_CELLS": block_cells,
        "scan.files._MIN_RANGE_BYTES": range_bytes,
        "scan.ranges._LOOK_BACK_BYTES": look_back_bytes,
        "pieces._PIECE_BYTES": piece_bytes,
        "pieces._TAIL_BYTES": max(piece_bytes // 16, 1),
        "layout.table._HEAD_BYTES": piece_bytes,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(f"daskem.io.csv.{name}", size)
        yield
