"""Readers, writers and the model file. They handle plain records and arrays."""
