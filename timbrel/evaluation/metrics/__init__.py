"""The metrics themselves: plain functions, each with answers that can be worked out by hand."""
