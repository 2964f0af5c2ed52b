"""Tacotron 2 (Shen et al., 2018) without attention: the decoder takes one frame of content for each that it makes."""
