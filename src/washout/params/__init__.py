"""Typed parameters: the schema of params.yaml, and how it is read."""
