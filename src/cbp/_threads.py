"""The number of usable CPUs, and the thread pool that starts workers where OpenMP cannot."""

import functools
import math
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cbp._affinity import count_cpus, unbind_thread

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_MAX_POOL_THREADS = 256  # CBP_MAX_THREADS; the pool starts them on demand
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in Linux's /proc/self/stat


def _read_system_file(path: str) -> str:
    """A file of Linux's /proc or /sys; empty where there is none."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


@functools.cache
def read_cpu_quota(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int | None:
    """The lowest CPU quota, rounded up, of this process's control group and its ancestors.

    joblib's `cpu_count` reads only the root group, so it misses the quota of a systemd service or
    a batch job, and importing it takes several times as long as importing cbp.
    """
    quotas = []
    for line in _read_system_file(groups).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = name.strip("/").split("/")
        for ancestor in ("/".join(parts[:depth]) for depth in range(len(parts) + 1)):
            if controllers:  # version 1
                stem = f"{root}/cpu/{ancestor}/cpu.cfs"
                limit = " ".join(
                    _read_system_file(f"{stem}_{key}_us") for key in ("quota", "period")
                )
            else:
                limit = _read_system_file(f"{root}/{ancestor}/cpu.max")
            match limit.split():
                case [quota, period] if quota.isdigit():
                    quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


def count_usable_cpus(allow_cached: bool = False) -> int:
    """The process's CPUs, capped by its quota and by OMP_NUM_THREADS, which joblib sets too."""
    if allow_cached:
        return _count_usable_cpus_at(int(time.monotonic() * 1e3))
    cpu_count = count_cpus()
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        cpu_count = min(cpu_count, int(requested))
    return min(cpu_count, read_cpu_quota() or cpu_count)


@functools.lru_cache(1)
def _count_usable_cpus_at(millisecond: int) -> int:
    """The system calls take microseconds, so their result is reused within one `millisecond`."""
    return count_usable_cpus()


def _was_started_by_fork() -> bool:
    fields = _read_system_file("/proc/self/stat").rpartition(")")[2].split()
    return bool(fields and int(fields[6]) & _FORKED_WITHOUT_EXEC)


# GNU OpenMP hangs in the child of a process that has used it, even through another package.
is_forked = _was_started_by_fork()


@functools.cache
def _get_pool() -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_POOL_THREADS, "cbp", initializer=unbind_thread)


def run_in_pool(run_worker: Callable[[int], None], worker_count: int) -> None:
    """Run worker 0 on this thread, and in the pool the others that start before it returns."""
    futures, pool = [], None
    try:
        for index in range(1, worker_count):
            pool = pool or _get_pool()
            futures.append(pool.submit(run_worker, index))
    except RuntimeError:  # no new threads, as under a limit or during interpreter shutdown
        # The rejected call is still in the pool's queue, and must never join a later job.
        _get_pool.cache_clear()
        if pool is not None:
            pool.shutdown(cancel_futures=True)
    run_worker(0)
    for future in futures:
        if not future.cancel():
            future.result()


def _reset_after_fork() -> None:
    global is_forked
    is_forked = True
    _get_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
