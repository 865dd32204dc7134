"""What a pass over the data computes from each run of rows."""
