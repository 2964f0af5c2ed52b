# One voice from one person's recordings, to which anyone's speech or singing can be converted.
extends: source_filter
config_version: 1

single_speaker: auto  # subfolders are sessions, and not people
base: base_decoder
max_minutes: 4

# The decoder hears each sentence as someone else in a bad room would have said it, and learns the clean original.
perturbation: {copies: 8, pitch: 12.0, formants: 1.3, room: 0.6, varied: true}

# Retrieval restores much of the envelope's contrast, so a milder postfilter will do.
retrieval: 0.35  # more loses the words of other languages
decoder_params: {sampling: {postfilter: 1.0}}
