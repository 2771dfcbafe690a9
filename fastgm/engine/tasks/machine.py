"""The cores and memory that this process may use."""

import functools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS_FOLDER = Path("/proc/self")


@functools.cache
def available_cores() -> int:
    """As limited by affinity, and by the processor quota of any control group around the process."""
    import joblib

    limits = [joblib.cpu_count()]
    for group in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                limits += [math.ceil(quota / period)] * (quota > 0)
    return int(min(limits))


@functools.cache
def machine_memory() -> int:
    """Bytes of memory that this process could ever have, inside containers and batch jobs too."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    with suppress(AttributeError):  # Only some systems limit the address space.
        limits += [limit for limit in psutil.Process().rlimit(psutil.RLIMIT_AS) if limit > 0]
    return int(min(limits))


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of the process's cgroup and its ancestors. Slurm and systemd set limits on the latter."""
    # Version 2 names no controller.
    paths = {
        name: PurePosixPath(path)
        for _, names, path in (line.split(":", 2) for line in _lines("cgroup"))
        for name in names.split(",")
    }
    for fields in map(str.split, _lines("mountinfo")):
        root, mount_point, kind, options = fields[3], fields[4], fields[fields.index("-") + 1], fields[-1]
        name = "" if kind == "cgroup2" else controller
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            # A container sees only its own part of the tree.
            path = paths.get(name, PurePosixPath(root))
            inside = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, group) for group in (inside, *inside.parents))


def _lines(name: str) -> list[str]:
    with suppress(OSError):
        return (PROCESS_FOLDER / name).read_text(errors="surrogateescape").split("\n")[:-1]
    return []
