"""Ways to split a sample into K clusters. They work on arrays, and know nothing of a family."""
