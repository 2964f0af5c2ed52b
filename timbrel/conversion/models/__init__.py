"""The models that conversion can use, a trained voice or kNN, and how each is set to a target."""
