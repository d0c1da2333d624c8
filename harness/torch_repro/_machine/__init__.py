"""`doctor`, `cache` and `images`: show what this machine has."""
