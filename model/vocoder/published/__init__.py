"""Vocoders that others have trained: Vocos, HiFi-GAN and BigVGAN, by hub name, folder or file."""
