"""What any model that makes a waveform may use: excitation, discriminators, spectral losses and GAN training."""
