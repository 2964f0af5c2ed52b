"""Audio: reading, writing, levels, voice activity, F0 and spectrograms."""
