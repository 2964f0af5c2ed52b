"""Timbrel's own vocoder: ConvNeXt blocks and an iSTFT head after Vocos, over a harmonic source."""
