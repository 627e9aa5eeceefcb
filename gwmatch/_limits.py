"""Refuse at once what cannot fit in memory."""

from __future__ import annotations

import os
import sys
from math import inf
from pathlib import Path

UNCHECKED = 1 << 27  # bytes that are not worth asking about
CGROUPS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory() -> float:
    """The least of the machine's memory, a container's, and what `ulimit -v` has left."""
    if sys.platform == "win32":
        return inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    limits = [page * os.sysconf("SC_PHYS_PAGES")]
    texts = (path.read_text().strip() for path in map(Path, CGROUPS) if os.access(path, os.R_OK))
    limits += [int(text) for text in texts if text.isdigit()]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        mapped = Path("/proc/self/statm")
        limits.append(cap - (page * int(mapped.read_text().split()[0]) if mapped.exists() else 0))
    return min(limits)


def require_memory(size: float, job: str, remedy: str) -> None:
    """`size` is the least that the job takes, in bytes."""
    if size > UNCHECKED and size > (limit := memory()):
        raise MemoryError(
            f"{job} needs at least {size / 1e9:,.1f} GB, but only {limit / 1e9:,.1f} GB can be "
            f"had; {remedy}"
        )
