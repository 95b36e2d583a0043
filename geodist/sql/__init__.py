"""Turns SQL statements into plans."""
