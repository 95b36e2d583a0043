"""Rows that stay on the workers until a client pulls them."""
