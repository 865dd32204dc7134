"""Fill in missing values, and return the kind of table that was given."""
