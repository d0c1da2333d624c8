"""A user's script or project, and the options that a command runs it with."""
