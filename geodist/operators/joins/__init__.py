"""The joins within one task."""
