"""What is known of columns: their schema, their levels, and how their names are spelled."""
