# One voice from one person's recordings, to which anyone's speech or singing can be converted.
extends: source_filter
config_version: 1

single_speaker: auto  # subfolders are sessions, and not people
max_minutes: 8

# The decoder hears each sentence as someone else in a bad room would have said it, and learns the clean original.
perturbation: {copies: 8, pitch: 12.0, formants: 1.3, room: 0.6, varied: true}
