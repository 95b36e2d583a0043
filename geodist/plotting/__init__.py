"""Pictures and maps of a table. Only this package needs the `pictures` extra."""
