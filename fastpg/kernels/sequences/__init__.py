"""Recurrences along time: `recurrences` states each once, and `sweeps` applies it to any layout."""
