"""Conditional flow matching on the mel spectrogram, after Matcha-TTS (Mehta et al., 2024) and Seed-VC (Liu, 2024)."""
