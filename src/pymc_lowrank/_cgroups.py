"""The limits that a container or a job scheduler sets through Linux control groups."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of its ancestors, whose limits all apply."""
    for line in _words(MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        # Version 2 has one hierarchy with no name, and version 1 has one for each controller.
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(group.lstrip("/"))
            yield from (MOUNT / controllers / part for part in (own, *own.parents))


def cores() -> float:
    """Return the CPU quota in cores, or infinity if there is none."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            words = [word for name in names for word in _words(group / name)]
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def free_memory() -> float:
    """Return the bytes left under the memory limit, or infinity if there is none."""
    left = [math.inf]
    for group in _groups("memory"):
        for limit, usage, cache in (
            ("memory.max", "memory.current", "{}_file"),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
        ):
            if (most := "".join(_words(group / limit))).isdigit() and int(most) < 2**60:
                words = _words(group / "memory.stat")
                stats = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                # Cached files count as used, but the kernel drops them to make room.
                cached = sum(stats.get(cache.format(kind), 0) for kind in ("active", "inactive"))
                left.append(max(int(most) - sum(map(int, _words(group / usage))) + cached, 0))
    return min(left)
