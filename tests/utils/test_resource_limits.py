import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, WINDOWS

from kfold_np.utils import cgroups
from kfold_np.utils.cpu import get_usable_core_count
from kfold_np.utils.memory import get_memory_limit


@pytest.fixture
def mock_cgroups(monkeypatch):
    """Return a function that writes a mock cgroup hierarchy in the working directory."""
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", Path("membership"))
    monkeypatch.setattr(cgroups, "MOUNT_DIRECTORY", Path())

    def write_hierarchy(membership, limit_files):
        for name, text in (limit_files | {"membership": membership}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text + "\n")

    return write_hierarchy


def test_memory_limit_does_not_exceed_physical_memory():
    assert 1 << 28 < get_memory_limit() <= psutil.virtual_memory().total


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux supports ulimit -v")
def test_memory_limit_respects_ulimit():
    code = "from kfold_np.utils.memory import get_memory_limit; print(get_memory_limit())"
    command = f"ulimit -v 200000; '{sys.executable}' -c '{code}'"
    assert int(subprocess.check_output(command, shell=True, cwd=ROOT)) == 200000 * 1024


@pytest.mark.skipif(WINDOWS, reason="Windows has no cgroups")
@pytest.mark.parametrize(
    ("membership", "limit_files"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("3:cpu:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_memory_limit_respects_cgroup(membership, limit_files, mock_cgroups):
    mock_cgroups(membership, limit_files)
    assert get_memory_limit() == 5000


@pytest.mark.parametrize(
    ("membership", "limit_files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/job/step", {"job/cpu.max": "200000 50000", "job/step/cpu.max": "800000 100000"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        (
            "4:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
    ],
)
def test_core_count_respects_cgroup_quota(
    membership, limit_files, expected, mock_cgroups, monkeypatch
):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    mock_cgroups(membership, limit_files)
    assert get_usable_core_count() == expected


def test_core_count_without_cgroups_equals_process_cpu_count(mock_cgroups):
    assert get_usable_core_count() == os.process_cpu_count()
