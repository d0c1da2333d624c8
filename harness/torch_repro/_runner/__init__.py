"""This package runs one script in one environment, and stores the outcome."""
