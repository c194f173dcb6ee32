"""What updates are made of: gradients, critics, baselines, losses, trust regions, optimisers."""
