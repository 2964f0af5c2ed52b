"""Scoring voices on held-out recordings, beside reference rows."""
