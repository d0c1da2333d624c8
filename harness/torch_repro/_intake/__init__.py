"""From a bug report, as people write it, to a script."""
