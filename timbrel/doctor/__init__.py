"""What `timbrel doctor` looks at. These modules import without torch, which may be the very thing that is broken."""
