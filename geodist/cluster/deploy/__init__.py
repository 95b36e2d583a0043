"""Starts, checks and stops a lasting Dask cluster that a TOML file describes."""
