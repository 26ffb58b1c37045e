"""The benchmark: gpusvm beside its peers, judged by one independent scorer."""

import os

os.environ.setdefault("GPUSVM_COMPILE", "wait")  # only start_up.py times the first jobs' NumPy
