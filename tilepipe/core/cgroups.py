"""Read the limits that a container, systemd or Slurm has set, under cgroup v1 or v2."""

import math
from contextlib import suppress
from pathlib import Path

from tilepipe.core.job_caches import job_cache

_ROOT = Path("/")


def cpu_limit() -> float:
    """Return how many cores' worth of time this process may use, which may be infinite."""
    files = ("", "cpu.max"), ("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    limits = (limit for file in files for limit in _numbers(_ROOT, *file))
    return min((quota / period for quota, period in limits if quota > 0), default=math.inf)


def memory_limit() -> float:
    """Return how many bytes this process may use before it is killed or throttled."""
    files = ("", "memory.max"), ("", "memory.high"), ("memory", "memory.limit_in_bytes")
    return min((limit for file in files for [limit] in _numbers(_ROOT, *file)), default=math.inf)


@job_cache(maxsize=8)  # tasks ask for each file that they read
def _numbers(root: Path, controller: str, *names: str) -> list[list[int]]:
    """Return the numbers in these files for our group and each above it. In v2, `controller` is "".

    A container may be told its group's path on the host, but have that group mounted as the top.
    """
    found = []
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                for group in (own := Path(path.lstrip("/"))), *own.parents:
                    folder = root / "sys/fs/cgroup" / controller / group
                    with suppress(OSError, ValueError):  # no limit
                        words = " ".join((folder / name).read_text() for name in names).split()
                        found.append([int(word) for word in words])
    return found
