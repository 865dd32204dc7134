"""The records that every layer shares: rows, their schema, and sufficient statistics."""
