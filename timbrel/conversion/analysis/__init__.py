"""Analysing a source recording."""
