"""The one mapping between DuckDB's, Arrow's and Python's values. It loses nothing, or else it refuses."""
