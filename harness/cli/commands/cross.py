"""`cross`."""
