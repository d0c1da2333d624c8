"""A package's git history: where it is, a cached clone of it, and the versions of its files."""
