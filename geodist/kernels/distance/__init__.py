"""Distances and nearest neighbours, in the plane and on the globe."""
