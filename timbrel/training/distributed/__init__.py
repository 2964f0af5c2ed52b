"""The processes of a run: how they start, find each other, talk, and notice a death."""
