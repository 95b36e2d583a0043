"""Builds the plans of a table's methods from their arguments."""
