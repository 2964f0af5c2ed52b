"""DiffWave (Kong et al., 2021): a diffusion on the waveform."""
