"""Finds the pairs of two geometry columns."""
