"""The table of all metrics, and the functions that compute those that need no evaluation model."""
