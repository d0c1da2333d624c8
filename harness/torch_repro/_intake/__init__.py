"""This package turns a bug report, as people write it, into a script."""
