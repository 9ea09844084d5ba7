"""The thread that runs the network, so that the executor never waits for it."""

import threading
import time
from collections import deque
from collections.abc import Callable


class Worker:
    """It holds one waiting job, so under overload the newest frame wins and latency cannot grow."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error, self._changed = on_error, threading.Condition()
        self._jobs: deque[Callable[[], None]] = deque()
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
            self._jobs.append(job)
            # An idle thread is about to take the first job, so that one is not waiting.
            while len(self._jobs) > 1 + (self._started_s is None):
                self._jobs.popleft()
                self.dropped += 1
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
                self._changed.wait_for(lambda: self._jobs or self._stopping)
                if self._stopping:
                    return
                job, self._started_s = self._jobs.popleft(), time.monotonic()
            try:
                job()
            except Exception as error:  # one frame's failure must not end the node
                self._on_error(error)
            self._started_s = None
