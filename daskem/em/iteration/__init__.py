"""Strategies that take one start to a local optimum: plain EM, and others that wrap it."""
