"""Turns a resolved query into a logical plan."""
