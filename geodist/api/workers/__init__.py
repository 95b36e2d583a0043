"""Calls, zones and the status of the workers, and what a user's function can reach there."""
