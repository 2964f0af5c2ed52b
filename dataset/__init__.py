"""Turning a folder of recordings into batches. This package is given its extractors, and imports no model."""

from dataset.loader import get_dataloader

__all__ = ["get_dataloader"]
