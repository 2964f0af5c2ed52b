"""Timing each stage beside its baseline. docs/speed.md has the method and the results."""
