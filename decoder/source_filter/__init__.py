"""A network at the frame rate that filters an oscillator and noise."""
