"""Critics, which estimate the return that the current policy can expect from a state."""
