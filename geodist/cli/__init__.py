"""The `geodist` command. Its modules import the engine only when a command runs."""
