"""The files of the compatibility table, and the verdicts that are computed from them."""
