"""Keeping checkpoints, and starting from them."""
