"""A whole model: the encoders and vocoders around a decoder, and the files that store it."""

from model.build import build_model

__all__ = ["build_model"]
