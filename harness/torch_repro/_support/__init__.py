"""`support`: find the releases that pass a project's tests."""
