"""A whole model: the encoders and vocoders around a decoder, and the files that store it."""

from model.voice import build_model

__all__ = ["build_model"]
