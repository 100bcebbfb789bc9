"""How many cores may be kept busy. A container sees all of its host's, but is stopped once it has used its quota."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

THREADS_VARIABLE = "OMP_NUM_THREADS"


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest limit on this process's control groups and their parents, in cores, if it is below those visible."""
    shares, mount = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            group = PurePosixPath(name.lstrip("/"))
            # A container has its own group mounted as the root, whatever its name.
            for step in (group, *group.parents):
                if not controllers:
                    shares.append(_share(mount / step, "cpu.max"))
                elif "cpu" in controllers.split(","):
                    shares.append(_share(mount / "cpu" / step, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    cores = min((math.ceil(share) for share in shares if share > 0), default=None)
    return cores if cores and cores < visible_cores() else None


def _share(folder: Path, *files: str) -> float:
    """Not positive where there is no limit."""
    try:
        quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
    except (OSError, ValueError):
        return 0
    return quota / period


def usable_cores() -> int:
    return cpu_quota() or visible_cores()


def size_thread_pools() -> None:
    """For a program's start: torch, FAISS and NumPy each read the variable when they load."""
    if quota := cpu_quota():
        os.environ.setdefault(THREADS_VARIABLE, str(quota))
