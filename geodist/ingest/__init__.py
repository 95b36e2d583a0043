"""Brings files and frames into tables."""
