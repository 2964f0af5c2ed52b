import os

if "PYTEST_XDIST_WORKER" in os.environ:  # a core each; this must come before torch and NumPy are imported
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
