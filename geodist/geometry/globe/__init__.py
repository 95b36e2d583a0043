"""Geometry in longitude and latitude."""
