"""Slot files, the manifest, commits and the cache."""
