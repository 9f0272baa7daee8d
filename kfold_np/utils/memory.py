"""The memory limit of this process."""

import ctypes
import os
import sys

from kfold_np.utils.cgroups import read_memory_limits

if sys.platform == "win32":

    def get_memory_limit() -> int:
        """Return the minimum of the physical memory and the commit limit, in bytes."""
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, whose first field is its size.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        physical_bytes, commit_limit = status[1], status[3]
        return min(physical_bytes, commit_limit)
else:
    import resource

    def get_memory_limit() -> int:
        """Return the minimum of the physical memory, the ulimits and cgroup limits, in bytes."""
        physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        resources = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        ulimits = {resource.getrlimit(kind)[0] for kind in resources} - {resource.RLIM_INFINITY}
        return min([physical_bytes, *ulimits, *read_memory_limits()])
