"""The supervisor starts a script, confines it, limits it and reports on it."""
