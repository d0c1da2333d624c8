"""`reduce`: cut a script down to a minimal one with the same bug."""
