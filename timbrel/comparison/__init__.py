"""Training several configs on the same data and budget, in order to rank them."""
