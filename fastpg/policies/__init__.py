"""Policies: a model of the observation, whose outputs are read as a distribution over actions."""
