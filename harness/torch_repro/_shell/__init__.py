"""`shell` and `export`: work by hand in a release's environment, or take it elsewhere."""
