"""The test set: what an evaluation converts, and the real speech that the results are compared with."""
