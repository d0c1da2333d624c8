"""`upgrade`: what a newer release of torch does to a user's code."""
