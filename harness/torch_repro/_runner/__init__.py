"""Running one script in one environment: the session, its back ends, and the programs inside."""
