"""Reading a source, and finding its voice, its background and its features."""
