"""Chores that everything needs: checks, arrays, files, threads, and launching machine code."""
