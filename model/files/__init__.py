"""The stored formats as tensors and plain records, which need no network class to be read."""
