"""Timing each stage beside its baseline. docs/results.md has the method and the results."""
