"""The ST_ functions."""
