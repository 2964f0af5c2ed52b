"""The files that hold models, as plain contents."""
