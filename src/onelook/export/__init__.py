"""Exports that are checked against the model they came from."""
