"""Timbrel Studio: a page and an HTTP API over one folder, whose files are its only state."""
