"""Runs plans into the files of stored tables."""
