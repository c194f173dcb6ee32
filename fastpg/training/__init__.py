"""Running an algorithm: its options, the loop that drives it, its history and its checkpoints."""
