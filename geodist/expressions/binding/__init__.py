"""Checks parsed expressions against a schema."""
