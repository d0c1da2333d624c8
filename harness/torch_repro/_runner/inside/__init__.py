"""These programs run in an environment, so they use only Python 3.7 and its standard library."""
