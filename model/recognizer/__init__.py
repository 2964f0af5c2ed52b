"""The trainable content encoder: a small speech recogniser with a bottleneck."""
