"""The memory and CPU limits of Linux control groups (v1 and v2), as set by containers."""

from contextlib import suppress
from pathlib import Path

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")


def read_memory_limits() -> list[int]:
    """Return every memory limit that applies to this process, in bytes."""
    limits = _read_limits("memory.max") + _read_limits("memory.limit_in_bytes")
    return [byte_count for (byte_count,) in limits]


def read_cpu_quotas() -> list[float]:
    """Return every CPU quota that applies to this process, in cores."""
    limits = _read_limits("cpu.max") + _read_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [quota / period for quota, period in limits if quota > 0]  # In v1, -1 is unlimited.


def _read_limits(*file_names: str) -> list[list[int]]:
    """Return the integers in `file_names`, for each cgroup that has these files."""
    limits = []
    for directory in _list_cgroup_directories():
        with suppress(OSError, ValueError):  # The file is missing, or its value is "max".
            text = " ".join((directory / name).read_text() for name in file_names)
            limits.append([int(field) for field in text.split()])
    return limits


def _list_cgroup_directories() -> list[Path]:
    """Return the directories of this process's cgroups and of their ancestors."""
    if not MEMBERSHIP_FILE.exists():
        return []
    directories = []
    for line in MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, name = line.split(":", 2)  # In v2, `controllers` is empty.
        group = Path(name.lstrip("/"))
        directories += [MOUNT_DIRECTORY / controllers / path for path in (group, *group.parents)]
    return directories
