"""Values that add over the rows: sufficient statistics, ranges, and the result of an E-step."""
