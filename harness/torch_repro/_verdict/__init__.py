"""This package judges one run's outcome, and what the runs of several releases say of a bug."""
