"""Muxing new sound with what it takes over from its source: the picture, subtitles, other streams and tags."""
