"""What one task does to one slot."""
