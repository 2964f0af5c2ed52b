"""Grad-TTS (Popov et al., 2021): a diffusion from a predicted mean to the mel spectrogram."""
