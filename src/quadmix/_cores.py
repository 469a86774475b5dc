"""This module counts the cores that the process may keep busy.

joblib can count them too, but is slow to import, and cannot be imported once the main thread has
ended.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Count the cores that the process may run on, or fewer if it has a quota of CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    """Yield the quota, in whole cores, of each Linux control group that this process is within."""
    for folder, files in _control_groups():
        # A group without a quota lacks the files, or gives it as "max" or -1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0:
                yield math.ceil(quota / period)


def _control_groups() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Yield the folder of each control group, and the files that hold its quota and period."""
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:  # Only Linux has control groups.
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        # The quotas of the enclosing groups bind too. A container sees its own at the root.
        group = PurePosixPath(path.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:  # Version 2 of control groups lists no controllers.
                yield _CGROUPS / each, ("cpu.max",)
            elif "cpu" in controllers.split(","):
                yield _CGROUPS / "cpu" / each, ("cpu.cfs_quota_us", "cpu.cfs_period_us")
