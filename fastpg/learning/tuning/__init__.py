"""Tuning a few parameters by whole trials."""
