"""From a package index to unpacked wheels and a Python that runs them."""
