"""Vocoders, which turn a mel spectrogram into a waveform."""
