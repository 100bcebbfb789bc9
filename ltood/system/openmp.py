"""Loading FAISS beside torch on macOS, where each wheel has its own copy of the OpenMP runtime.

The second copy to start aborts unless KMP_DUPLICATE_LIB_OK is set. And the two share the weak symbols that put threads
to sleep, so the threads of the copy that loads second run the other's code and crash (pytorch#149201, faiss-wheels#73).
So torch loads first, and FAISS starts no threads. scikit-learn's copy does not share those symbols.
"""

import os
import sys
from importlib import import_module
from typing import Any

import torch

from ltood.system.cores import THREADS_VARIABLE

RUNTIMES_CLASH = sys.platform == "darwin"


def import_faiss() -> Any:
    if not RUNTIMES_CLASH:
        return import_module("faiss")
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    torch.get_num_threads()  # starts torch's runtime, with the user's own setting
    # Through the environment, since omp_set_num_threads holds only for the thread that calls it.
    before, os.environ[THREADS_VARIABLE] = os.environ.get(THREADS_VARIABLE), "1"
    try:
        faiss = import_module("faiss")
        faiss.omp_get_max_threads()
    finally:
        del os.environ[THREADS_VARIABLE]
        if before is not None:
            os.environ[THREADS_VARIABLE] = before
    return faiss
