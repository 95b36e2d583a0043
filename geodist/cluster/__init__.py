"""Runs pieces of work on Dask."""
