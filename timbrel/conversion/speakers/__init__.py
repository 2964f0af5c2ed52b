"""Speaker diarization: who speaks when, and whose speech is not the target's."""
