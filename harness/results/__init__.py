"""The compatibility table as data: its files, and what their cells add up to."""
