"""A container's memory limit. The machine's free memory hides it, and passing it kills us."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# For each version of control groups: the limit, the use, and the part of the use that is cache.
_FILES = {
    "": ("memory.max", "memory.current", "file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


def room_in_container(root: Path = Path("/")) -> float:
    """The bytes that this process may still take; infinite if nothing limits it."""
    return min(_rooms(root), default=math.inf)


def _rooms(root: Path) -> Iterator[int]:
    if not (membership := root / "proc/self/cgroup").exists():
        return
    for line in membership.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _FILES:
            continue
        limit, use, cache = _FILES[controller]
        # Every ancestor's limit holds too. Inside a container, its own group is mounted as the top.
        for group in (Path(name.lstrip("/")), *Path(name.lstrip("/")).parents):
            folder = root / "sys/fs/cgroup" / controller / group
            with suppress(OSError, ValueError):  # No such group here, or the limit "max".
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield room + int(counts.get(cache, 0)) - int(counts.get("shmem", 0))
