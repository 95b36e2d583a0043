"""Geometry columns, their reference systems, predicates and joins."""
