"""Recorded experience, and the flat rows of numbers that stand for observations and actions."""
