"""The choice of starting models, on a bounded sample of the rows."""
