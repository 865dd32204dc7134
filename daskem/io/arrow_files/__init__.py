"""What Parquet and the other formats that Arrow reads have in common.

A format describes each of its files (`files`) by a schema and by groups of rows (`segments`).
`tables` unifies the schemas, counts the rows that pass a filter, and cuts the groups into blocks.
"""
