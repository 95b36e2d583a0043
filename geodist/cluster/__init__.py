"""Connects to a Dask cluster, places slots on its workers, and goes on when one fails."""
