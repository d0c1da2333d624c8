"""Programs that run inside an environment: Python 3.7, the standard library alone."""
