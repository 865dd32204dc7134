"""The reader of delimited text, as people and spreadsheets save it.

`layout` finds the table in a file's first lines, with `separator` and `header`. `text_file` cuts
the table into cells, `inference` gives those their types, and `reader` puts it all together.
"""
