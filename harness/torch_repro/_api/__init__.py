"""The record of each release's API: making it, and reading it."""
