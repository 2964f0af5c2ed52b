"""A run's data."""
