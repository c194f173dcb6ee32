"""The algorithms: options, state and one readable update each."""
