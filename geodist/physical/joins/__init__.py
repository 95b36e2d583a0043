"""Chooses a strategy for each kind of join."""
