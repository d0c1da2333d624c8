"""`cross`: save files on each release, and load them on every other."""
