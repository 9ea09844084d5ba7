"""`hyperdum`, with each timing of the study and the benchmarks taken only once. No test asserts a time.

It is a script, and no fixture, so that the study's worker processes import it too.
"""

from hyperdum_ros import settings
from hyperdum_ros.cli.main import main
from hyperdum_ros.research.bench import frames_on_cpu, processes, timing
from hyperdum_ros.research.study import cost

settings.MAX_DEFAULT_THREADS = 1
timing.WARM_UP_ROUNDS = 0
frames_on_cpu.FRAMES_PER_ROUND = 1
processes.STARTS = 1
cost.TIMED_RUNS = 1

if __name__ == "__main__":
    main()
