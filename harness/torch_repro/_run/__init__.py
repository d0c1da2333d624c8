"""`run` and `new`: run one report on one release, or save it as a script."""
