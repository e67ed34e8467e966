"""Reading and limiting this process's resource usage, on Linux."""

import contextlib
import re
import resource
from pathlib import Path


def read_process_status(field):
    """Return a field of /proc/self/status: a count, or a size in KiB."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@contextlib.contextmanager
def limit_memory_growth(byte_count):
    """Limit the growth of the address space to `byte_count` within the block."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (1024 * read_process_status("VmSize") + byte_count, hard)
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
