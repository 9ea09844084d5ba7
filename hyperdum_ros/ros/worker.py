"""The thread that runs the network, so that the executor never waits for it."""

import threading
import time
from collections.abc import Callable


class Worker:
    """It holds one waiting job, so under overload the newest frame wins and latency cannot grow."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error, self._changed = on_error, threading.Condition()
        self._next: Callable[[], None] | None = None
        self._stopping = False
        self._started_s: float | None = None
        self.dropped = 0
        self._thread = threading.Thread(target=self._run, name="pipeline", daemon=True)
        self._thread.start()

    @property
    def busy_s(self) -> float:
        """How long the running job has taken."""
        started_s = self._started_s
        return 0.0 if started_s is None else time.monotonic() - started_s

    def offer(self, job: Callable[[], None]) -> None:
        with self._changed:
            self.dropped += self._next is not None
            self._next = job
            self._changed.notify()

    def stop(self, wait_s: float = 2.0) -> None:
        """A hung engine is left behind."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(wait_s)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._next or self._stopping)
                job, self._next = self._next, None
            if job is None or self._stopping:
                return
            self._started_s = time.monotonic()
            try:
                job()
            except Exception as error:  # one frame's failure must not end the node
                self._on_error(error)
            self._started_s = None
