"""The checks of `timbrel doctor`. These modules import without torch, since torch may be what is broken."""
