"""A mixture model as a value, and what can be computed from one."""
