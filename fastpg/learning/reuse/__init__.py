"""Learning from every past episode, by importance sampling."""
