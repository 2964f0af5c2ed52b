"""What synthesises a conversion: a trained voice, or kNN."""
