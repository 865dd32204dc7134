"""From a user's input to a table: which columns, weights and labels a model takes from it."""
