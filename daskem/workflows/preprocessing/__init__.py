"""Preprocessing of tables: fit the steps by reductions, and apply them as blocks are read."""
