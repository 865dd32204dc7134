"""The reader of delimited text, as people and spreadsheets save it.

Opening takes one pass on the workers. `layout` finds the table in a file's first lines, and `scan`
counts its rows and gathers their `evidence`, from which `inference` settles the types. `reader`
puts it all together. After that, `blocks` are parsed on demand.

Both the scan and the blocks read `pieces` of whole records, from one of the `sources` of bytes.
"""
