"""Places where a script can run."""
