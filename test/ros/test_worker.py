import threading
from functools import partial

from hyperdum_ros.ros.worker import Worker


def test_an_idle_worker_takes_two_jobs_at_once_and_a_busy_one_keeps_the_newest():
    ran, errors = [], []
    started, release, finished = threading.Event(), threading.Event(), threading.Event()
    worker = Worker(errors.append)
    worker.offer(partial(ran.append, "first"))
    worker.offer(lambda: (started.set(), release.wait()))
    assert started.wait(10)
    worker.offer(partial(ran.append, "stale"))
    worker.offer(lambda: (ran.append("newest"), finished.set()))
    release.set()
    assert finished.wait(10)
    worker.stop()
    assert (ran, worker.dropped, errors) == (["first", "newest"], 1, [])
