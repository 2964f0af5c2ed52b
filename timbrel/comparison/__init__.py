"""Training several configs on equal terms, to rank them."""
