"""Readers of the files and frames that users bring, and the frames that they get back."""
