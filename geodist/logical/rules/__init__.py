"""Rewrites of a logical plan, one in each file. None changes the result."""
