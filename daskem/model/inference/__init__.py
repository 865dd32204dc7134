"""How precise a model's estimates are: their free coordinates, and the information about those."""
