"""Find, download and cache the wheels of a release, and a Python that runs them."""
