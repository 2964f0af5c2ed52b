"""The separator, which tells a voice from the music under it."""
