"""Check that one release is good and another bad, and find what differs between them."""
