"""Rows that summarize other rows, such as the "Total" under a spreadsheet's columns.

A name alone proves nothing, since a company may be called Total. So a row is a summary if it is
named like one and its numbers are the sums or means of the rows above or below it. A last row that
holds the sums of a long table is a summary whatever its name.
"""
