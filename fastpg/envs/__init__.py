"""Environments: the compiled ones, and a common form for every kind that users bring."""
