"""The usable core count, and process-wide BLAS and allocator settings.

NumPy is imported inside the functions, because `--help` imports this module.
"""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

lazy import numpy as np

from kfold_np.utils.cgroups import read_cpu_quotas

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def get_usable_core_count() -> int:
    """Return the number of cores that the CPU affinity and any container quota allow."""
    return math.ceil(min([os.process_cpu_count() or 1, *read_cpu_quotas()]))


def retain_freed_memory() -> None:
    """Stop glibc from releasing temporary arrays to the kernel, which causes page faults.

    Freeing one large allocation raises glibc's mmap and trim thresholds until the process exits.
    """
    np.empty(31 << 20, np.uint8)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit the OpenBLAS of NumPy's wheel to one thread. Other BLAS libraries are unaffected.

    OpenBLAS's rounding depends on its thread count, and `SINGLE_THREAD_ENVIRONMENT` has no effect
    after NumPy is imported.
    """
    # Windows resolves a symbol only in the DLL that exports it. POSIX also searches dependencies.
    extension_path = Path(str(import_module("numpy._core._multiarray_umath").__file__))
    dll_paths = extension_path.parents[2].glob("numpy.libs/*openblas*.dll")
    blas = ctypes.CDLL(str(next(dll_paths, extension_path)))
    if not hasattr(blas, "scipy_openblas_set_num_threads64_"):
        yield
        return
    previous_thread_count = blas.scipy_openblas_get_num_threads64_()
    blas.scipy_openblas_set_num_threads64_(1)
    try:
        yield
    finally:
        blas.scipy_openblas_set_num_threads64_(previous_thread_count)
