"""Run a stage of a frame on a second thread, while the caller goes on with one that does not depend on it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial


class Background:
    """Runs calls one after another, in the order in which they were started.

    That saves time only for work that releases the GIL, as the Numba kernels and OpenCV do.

    Args:
        threads: The number of threads that the process may keep busy. With one, a call runs when it is waited for.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(1, "background") if threads > 1 else None

    def start[**Arguments, Value](
        self, work: Callable[Arguments, Value], *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> Callable[[], Value]:
        """Start a call, and return a function, to be called once, that waits for its value."""
        call = partial(work, *arguments, **keywords)
        return self._pool.submit(call).result if self._pool else call
