"""The processors on which a worker can compute."""
