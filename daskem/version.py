"""The version of the package, in a module that every layer may import."""

__version__ = "0.3.0"
