"""Apply a function to each chunk of an array, each item of a list, or each row of a table."""
