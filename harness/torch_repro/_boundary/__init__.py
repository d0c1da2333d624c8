"""Two releases side by side: the check that one is good and one bad, and what differs."""
