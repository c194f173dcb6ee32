"""Learning a network policy from every stored step, and from steps that a model imagines."""
