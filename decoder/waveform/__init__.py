"""Parts for any model that makes a waveform: excitation, a synthesizer, discriminators, losses and GAN training."""
