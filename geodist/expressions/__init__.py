"""Parses, binds and evaluates expressions."""
