"""Layers that several decoders use. They take frames (B, T, C) and a mask (B, T, 1) that is True on data."""
