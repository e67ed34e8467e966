"""The process's CPU set when OpenMP thread binding is enabled.

Under OMP_PROC_BIND or OMP_PLACES, an OpenMP runtime binds the thread that loads it to one OpenMP
place. That thread's affinity mask then no longer reports the process's CPUs, either to cbp or to a
runtime that is loaded later, and new threads inherit the restricted mask.
"""

import contextlib
import os
from collections.abc import Iterator

import numpy  # noqa: F401 - BLAS counts the CPUs and starts its threads before cbp's runtime binds

__all__ = ["count_cpus", "unbind_thread", "unbound_thread"]

_TASK_DIRECTORY = "/proc/self/task"


def _is_binding_requested() -> bool:
    if setting := os.environ.get("OMP_PROC_BIND", "").strip():
        return setting.lower() != "false"
    return bool(os.environ.get("OMP_PLACES") or os.environ.get("GOMP_CPU_AFFINITY"))


def _find_process_cpus() -> set[int]:
    """Return the union of all threads' masks, since another runtime may have bound this thread."""
    cpus = os.sched_getaffinity(0)
    for thread_id in os.listdir(_TASK_DIRECTORY) if os.path.isdir(_TASK_DIRECTORY) else ():
        with contextlib.suppress(OSError):  # the thread has exited
            cpus |= os.sched_getaffinity(int(thread_id))
    return cpus


_process_cpus = None
if hasattr(os, "sched_getaffinity") and _is_binding_requested():
    _process_cpus = _find_process_cpus()


def count_cpus() -> int:
    if _process_cpus is None:
        return os.process_cpu_count() or 1
    return min(len(_process_cpus), os.cpu_count() or 1)  # cpu_count honors PYTHON_CPU_COUNT


def unbind_thread() -> None:
    """Let the calling thread run on all of the process's CPUs."""
    if _process_cpus is not None:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, _process_cpus)


@contextlib.contextmanager
def unbound_thread() -> Iterator[None]:
    """Unbind the thread while an OpenMP runtime loads. Restore its mask unless that binds it."""
    if _process_cpus is None:
        yield
        return
    original_mask = os.sched_getaffinity(0)
    unbind_thread()
    try:
        yield
    finally:
        if os.sched_getaffinity(0) == _process_cpus:
            os.sched_setaffinity(0, original_mask)
