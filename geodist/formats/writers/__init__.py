"""Writes rows to files that other programs read."""
