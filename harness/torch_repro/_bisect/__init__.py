"""`bisect`: find the releases in which a bug appeared and was fixed."""
