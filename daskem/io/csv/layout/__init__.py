"""Find the table in the first lines of a text file: its separator, its titles and its header."""
