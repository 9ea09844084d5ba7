"""The first start after an install, on which Numba compiles the kernels. Tell the user, and use the idle cores."""

import atexit
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from numba.core import event

PACKAGE = __name__.partition(".")[0]
FEWEST_KERNELS = 3  # fewer take too little time to speak of
NOTICE = "Compiling the kernels for this CPU, which can take a minute. Later starts load them from a cache."

type WarmUp = Callable[[], None]  # a module's function, which runs some kernels and so has them compiled


class FirstStart(event.Listener):
    """Notices when Numba compiles our kernels, and then has other processes fill its cache too."""

    def __init__(self) -> None:
        self._compiled_kernels = 0
        self._shares: list[Sequence[WarmUp]] = []

    def share(self, warm_ups: Sequence[WarmUp], threads: int) -> None:
        """Leave the warm-ups to a process for each spare thread. Give first those that this one will need last."""
        processes = min(threads - 1, len(warm_ups))
        self._shares = [warm_ups[index::processes] for index in range(processes)]

    def on_start(self, compilation: event.Event) -> None:
        if not compilation.data["dispatcher"].py_func.__module__.startswith(PACKAGE):
            return
        self._compiled_kernels += 1
        if self._compiled_kernels == FEWEST_KERNELS:
            print(NOTICE, file=sys.stderr)
            for warm_ups in self._shares:
                _run_in_another_process(warm_ups)

    def on_end(self, compilation: event.Event) -> None:
        pass


@cache
def first_start() -> FirstStart:
    """Return this process's listener, which listens from the first call on."""
    listener = FirstStart()
    event.register("numba:compile", listener)
    return listener


def _run_in_another_process(warm_ups: Sequence[WarmUp]) -> None:
    """Start the warm-ups, and do not wait. Whatever they have not cached in time, this process compiles itself."""
    lines = [f"import {warm_up.__module__} as module; module.{warm_up.__name__}()" for warm_up in warm_ups]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-c", "\n".join(lines)]
    with suppress(OSError):
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        atexit.register(_end, process)


def _end(process: subprocess.Popen) -> None:
    process.kill()
    process.wait()
