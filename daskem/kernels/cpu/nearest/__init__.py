"""The nearest centres: for the E-step of hard k-means, and for any k-means' predictions.

`labelling.py` chooses between two ways to rule centres out. The kernels of `floats.py` take their
arguments from `ranking.py`, and those of `quantized.py` from `bounds.py`. `exact.py` measures the
distances that settle close calls, and sums the moments of the clusters.
"""
