"""Returns, advantages and importance weights: these functions validate, allocate and dispatch."""
