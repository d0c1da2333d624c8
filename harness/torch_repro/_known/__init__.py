"""`known`: look up a release, an upgrade or an error in the published table."""
