"""Logical plans: what a query asks for, and the rules that rewrite it."""
