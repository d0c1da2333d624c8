"""Values and rules: what an outcome means, and what to run next."""
