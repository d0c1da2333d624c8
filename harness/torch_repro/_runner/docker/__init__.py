"""The Docker back end: pinned images, and locked-down containers."""
