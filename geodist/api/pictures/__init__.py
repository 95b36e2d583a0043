"""Pictures and maps of a table. Only these files need the `pictures` extra."""
