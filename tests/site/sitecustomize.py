"""Every Python that the tests start imports this. Garbage collection is a large part of torch's import time."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
