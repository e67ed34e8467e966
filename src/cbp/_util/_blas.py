"""Limiting BLAS to one thread during a fit.

SciPy's optimizers call BLAS between evaluations. Its worker threads then spin-wait on the cores
that the fused pass needs next.
"""

import functools
import threading
from contextlib import ExitStack
from typing import Any, Self

_ownership_lock = (
    threading.Lock()
)  # held by the fit that set the limit; only acquired without blocking


@functools.cache
def _find_libraries() -> Any:
    """Find NumPy's and SciPy's BLAS libraries. The scan takes milliseconds, so it is cached."""
    import scipy.linalg  # noqa: F401 - loads SciPy's BLAS, so that the scan finds it
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    # An OpenBLAS built on OpenMP shares cbp's thread pool, so its limit would apply to cbp too.
    paths = [
        library["filepath"]
        for library in blas.info()
        if (library["internal_api"], library.get("threading_layer")) != ("openblas", "openmp")
    ]
    return blas.select(filepath=paths)


class BlasThreadLimit:
    """A context manager with which one fit requests the process-wide limit.

    threadpoolctl lets only the thread that set a limit remove it. Among concurrent fits, one owns
    the limit and removes it on exit, and another acquires it at its next `renew`.
    """

    def __init__(self, *, enabled: bool) -> None:
        self._enabled = enabled
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.renew()
        except BaseException:
            self._exit_stack.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._exit_stack.close()

    def renew(self) -> None:
        """Limit BLAS to one thread, unless a fit already has. Call it once per iteration."""
        if self._enabled and _ownership_lock.acquire(blocking=False):
            self._exit_stack.callback(_ownership_lock.release)
            limit = self._exit_stack.enter_context(ExitStack())
            limit.enter_context(_find_libraries().limit(limits=1))
            if any(library.num_threads != 1 for library in _find_libraries().lib_controllers):
                limit.close()  # another thread's limit applies, and that thread restores it
