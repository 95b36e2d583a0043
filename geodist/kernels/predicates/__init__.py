"""How two rows lie to each other, and the spatial join."""
