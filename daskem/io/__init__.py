"""Files: paths, atomic writes, a reader for each format, and the writers of per-row results.

Every reader returns a `FileTable`, which is a list of columns and a list of blocks of rows. A block
is pickled to a worker, and reads only the columns that are asked for.
"""
