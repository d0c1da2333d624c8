"""From a script to smaller ones. Nothing here runs anything: api/candidates.py does."""
