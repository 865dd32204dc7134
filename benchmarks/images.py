"""Workloads made of images: whole ones as `pixels`, and small windows of them as `patches`.

The images are Fashion-MNIST, which is Zalando Research's (Xiao, Rasul and Vollgraf, 2017), from
Debian's package dataset-fashion-mnist. Each loader returns rows to fit and rows to hold out, in
float32.
"""

import gzip
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FASHION = Path("/usr/share/datasets/fashion-mnist")
SIDE, WINDOW = 28, 8
CORNERS = range(3, 18)  # the margins are mostly blank


def grey_levels(part):
    """Return the images of "train" or "t10k" as rows of 784 bytes."""
    raw = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, SIDE * SIDE)


def pixels():
    """Return the 60,000 training images and the 10,000 test images, with values from 0 to 1."""
    rng = np.random.default_rng(0)
    # Noise of one grey level keeps a component from winning by collapsing onto a level.
    parts = map(grey_levels, ("train", "t10k"))
    return tuple((part + rng.random(part.shape, np.float32)) / 256 for part in parts)


def patches(n_rows=400_000, n_held_out=20_000):
    """Return random 8 x 8 windows of the training images, and of the test images."""

    def windows(images, n, seed):
        rng = np.random.default_rng(seed)
        every = sliding_window_view(images.reshape(-1, SIDE, SIDE), (WINDOW, WINDOW), axis=(1, 2))
        top, left = rng.integers(CORNERS.start, CORNERS.stop, (2, n))
        return every[rng.integers(len(images), size=n), top, left].reshape(n, -1)

    train, test = pixels()
    return windows(train, n_rows, seed=1), windows(test, n_held_out, seed=2)
