"""Carrying a video's picture, subtitles and other streams into an output that has new sound."""
