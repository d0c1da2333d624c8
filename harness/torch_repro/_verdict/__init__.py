"""What a run's outcome means, and what the outcomes of several releases say of one bug."""
