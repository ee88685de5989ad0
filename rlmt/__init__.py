"""Make translation models better from feedback."""

import os

__version__ = "0.2.0"

# By default idle OpenMP threads spin for milliseconds, which slows torch twentyfold beside any other busy program.
# The library reads this once, when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
# Huge pages for large tensors: faulting small ones in takes most of a run's first steps.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
