"""Writes the rows of a query to files."""
