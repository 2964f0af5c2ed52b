"""Setting a trained voice to a target: a speaker, a blend or some references."""
