"""This package describes a user's script or project, and the options that it runs with."""
