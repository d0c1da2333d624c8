"""What runs beside a script: it starts it, confines it, limits it and reports on it."""
