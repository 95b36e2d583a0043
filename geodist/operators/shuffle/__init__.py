"""Reads and relays the rows of an exchange."""
