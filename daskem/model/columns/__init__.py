"""What a model remembers of each of the user's columns, and how new rows are compared with that.

A *feature* is a column of numbers, or the indicator of one level of a categorical column.
"""
