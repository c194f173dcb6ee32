"""Running policies in environments."""
