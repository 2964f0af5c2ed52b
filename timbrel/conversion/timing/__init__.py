"""Converting only some of a recording: the files that say when, and putting the parts back in their places."""
