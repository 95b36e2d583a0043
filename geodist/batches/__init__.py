"""Rows as they pass between expressions and operators."""
