"""Vocoders that others have trained: Vocos, HiFi-GAN and BigVGAN, by hub name, folder or file."""

from model.vocoder.published.kinds import Architecture
from model.vocoder.published.reading import Published, read_published

__all__ = ["Architecture", "Published", "read_published"]
