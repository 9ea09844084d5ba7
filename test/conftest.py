"""Shared fixtures. Each imports what it needs, since test/gpu must load on a machine that has little but PyTorch."""

import fcntl
import importlib.util
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from hyperdum_ros import settings

SHARED = Path(os.environ.get("HYPERDUM_TEST_DATA", Path(__file__).parents[2] / "shared"))
IN_WORKER = "PYTEST_XDIST_WORKER" in os.environ
NO_TORCH = re.compile(r"No module named '(torch|onnx)'|needs (torch|onnx)")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A background job ignores SIGINT, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if IN_WORKER:  # an idle thread would spin on a core that another worker needs
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  (or Ray's workers would wait for all of ours)
    settings.MAX_DEFAULT_THREADS = 1  # `hyperdum` in support.py passes it on; nodes and fleets keep their own


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """Turn a failure for lack of PyTorch into a skip, on the base install."""
    report = yield
    if report.failed and not importlib.util.find_spec("torch") and NO_TORCH.search(report.longreprtext):
        report.outcome = "skipped"
        report.longrepr = (report.fspath, 0, "it needs PyTorch")
    return report


pytest_runtest_makereport = pytest_make_collect_report


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Return a function that gives a named folder, which `fill` fills only once, in whichever worker asks first.

    `make test` runs pytest twice at a time, and names a folder in which the two runs share these.
    """
    own_root = tmp_path_factory.getbasetemp().parent if IN_WORKER else tmp_path_factory.getbasetemp()
    root = Path(os.environ.get("HYPERDUM_TEST_FIXTURES", own_root))

    def folder_of(name, fill):
        folder = root / "once" / name
        folder.mkdir(parents=True, exist_ok=True)
        with open(f"{folder}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.getsize(lock.name):
                fill(folder)
                lock.write("filled")
        return folder

    return folder_of


@pytest.fixture(scope="session")
def shared():
    """Return a function that gives a path in the public data, or skips the test if it is not there."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"the public data is not here: {SHARED / relative}")
        return SHARED / relative

    return find


@pytest.fixture(scope="session")
def drive_tool(shared):
    """Return a function that imports one of the scripts that come with the public drives."""

    def load(name):
        spec = importlib.util.spec_from_file_location(name, shared(f"drives/{name}.py"))
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture(scope="session")
def real_bag(shared, drive_tool, once):
    """Return a function that converts a public drive to a bag, and gives its path."""
    tool = drive_tool("make_bags")

    def bag(name):
        source = shared(f"drives/{name}")

        def convert(folder):
            tool.write_bag(folder / source.name, tool.records(source))

        return once(name, convert) / source.name

    return bag


@pytest.fixture(scope="session")
def demo_bag(once):
    """Return the path of a three-second version of the demo's simulated drive."""
    from hyperdum_ros.data.simulation.demo_drive import write_demo_bag

    return once("demo", lambda folder: write_demo_bag(folder / "drive", frames=30)) / "drive"


@pytest.fixture(scope="session")
def model():
    """Return the shipped model."""
    from hyperdum_ros.tasks.registry import open_model

    return open_model()


@pytest.fixture(scope="module")
def level_road():
    """Take the road to be level, so that the same points give the network the same input in any order."""
    from hyperdum_ros.scene import ground

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ground, "fit_surface", lambda *_: ground.LEVEL)
        yield


@pytest.fixture
def pipeline(model):
    """Return a new pipeline for each test, since a pipeline remembers its sensors."""
    from hyperdum_ros.pipeline import Pipeline
    from hyperdum_ros.settings import Settings

    return Pipeline(Settings(engine="onnxruntime"), model)


@pytest.fixture
def records(demo_bag):
    """Return the demo's first five frames, which have no fault, as records that a test may alter."""
    from support import read_records

    return read_records(demo_bag, seconds=0.45)


@pytest.fixture(scope="session")
def deliver(once):
    """Return the root of a tiny simulated dataset in DeLiVER's layout."""
    from hyperdum_ros.data.simulation.deliver import write_deliver

    return once("deliver", lambda root: write_deliver(root, frames=2, side=32, seed=1))


@pytest.fixture(scope="session")
def sunny(deliver, tmp_path_factory):
    """Return a copy of that dataset with only its sunny scenes."""
    root = tmp_path_factory.mktemp("sunny")
    for folder in deliver.glob("*/sun"):
        shutil.copytree(folder, root / folder.relative_to(deliver))
    return root


@pytest.fixture(scope="session")
def segmenter(sunny, once):
    """Return the folder of a segmenter that is trained by the manual's command, with few steps."""
    from support import example, hyperdum

    def train(folder):
        command = example("segmentation", "bash").splitlines()[0]
        arguments = command.removeprefix("hyperdum ").replace("DELIVER", str(sunny)).split()
        done = hyperdum(*arguments, "--steps=25", "--weighting-steps=2", cwd=folder)
        assert done.returncode == 0, done.stderr

    return once("segmenter", train) / "segmenter"
