"""The formats of model files and checkpoints. See `docs/reference/formats.md`.

An object is stored in two steps. `encoding` turns it into a *record*: dicts, lists, arrays, numbers
and text, in which classes are named by the tags of `names`. `archive` writes that record to an open
file. A record of an earlier format passes through `migrations` before it is decoded.
"""
