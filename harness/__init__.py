"""Find the PyTorch release in which a bug appeared, and the one that fixed it."""
