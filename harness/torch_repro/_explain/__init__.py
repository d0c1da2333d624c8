"""`explain`: find the function or operator of torch that changed."""
