"""Runs physical plans as Dask graphs."""
