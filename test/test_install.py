"""The package as pip installs it, and what it declares."""

import ast
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import ROOT, copy_compiled_kernels, copy_sources, read_frames

MODULE_OF_PACKAGE = {
    "opencv-python-headless": "cv2",
    "pillow": "PIL",
    "pyyaml": "yaml",
    "torch-hd": "torchhd",
    "rerun-sdk": "rerun",
}
INSTALLED_INDIRECTLY = {"google", "llvmlite", "pydantic_core"}  # by onnx, numba and pydantic
DECLARED_FOR_NUMBA = {"coverage"}


def imports_of(*folders):
    """Return the third-party modules that the Python files in these folders import."""
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    names = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                names.add(node.module)
            elif isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"hyperdum_ros"}


def test_the_declared_dependencies_are_exactly_the_imported_ones():
    before_test_extra = (ROOT / "setup.py").read_text().partition('"test":')[0]
    declared = re.findall(r'"([\w-]+)(?:\[\w+\])?>=', before_test_extra)
    from_pip = {MODULE_OF_PACKAGE.get(name, name) for name in declared}
    from_ros = {key.text for key in ElementTree.parse(ROOT / "package.xml").findall("exec_depend")}
    assert imports_of("hyperdum_ros", "launch") - from_ros - INSTALLED_INDIRECTLY == from_pip - DECLARED_FOR_NUMBA


@pytest.fixture(scope="module")
def installed(once):
    """Return a folder with the package in prefix/, built from its sdist, and with an empty home/."""
    pytest.importorskip("setuptools", "70.1")

    def install(folder):
        source = copy_sources(folder / "source")
        build = f"from setuptools.build_meta import build_sdist; build_sdist({str(folder)!r})"
        subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
        shutil.rmtree(source)
        (sdist,) = folder.glob("*.tar.gz")
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation"]
        flags = ["--no-cache-dir", "--no-compile", "--ignore-installed", f"--prefix={folder / 'prefix'}"]
        subprocess.run([*pip, *flags, sdist], check=True)
        (package,) = folder.glob("prefix/**/*-packages/hyperdum_ros")
        copy_compiled_kernels(package)
        (folder / "home").mkdir()

    return once("installed", install)


def run_installed(folder, *command):
    """Run a command in the installation's home, away from the checkout, and return what it prints."""
    (package,) = folder.glob("prefix/**/*-packages/hyperdum_ros")
    unset = ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"PYTHONPATH": str(package.parent), "HOME": str(folder / "home")}
    return subprocess.check_output(command, cwd=folder / "home", env=environment, text=True)


@pytest.fixture(scope="module")
def replayed_home(installed, demo_bag, once):
    """Replay a bag with the installed command, and return the home in which it ran."""

    def replay(_):
        command = installed / "prefix/bin/hyperdum"
        assert "report.html" in run_installed(installed, command, "replay", demo_bag, "--duration=0.25", "--out=out")

    once("installed-replay", replay)
    return installed / "home"


def test_the_installed_command_gives_the_packages_version(installed):
    version = ElementTree.parse(ROOT / "package.xml").findtext("version")
    assert run_installed(installed, installed / "prefix/bin/hyperdum", "--version") == f"hyperdum_ros {version}\n"


def test_the_installed_package_finds_its_shared_files(installed):
    script = "from hyperdum_ros.runtime.model import shared_folder; print(shared_folder())"
    assert run_installed(installed, sys.executable, "-c", script) == f"{installed}/prefix/share/hyperdum_ros\n"


def test_the_installed_command_replays_away_from_the_checkout(replayed_home):
    assert read_frames(replayed_home / "out")[0]["detections"]


def test_onnx_runtime_sends_no_telemetry(replayed_home):
    assert not list(replayed_home.rglob("*onnxruntime*"))  # where its telemetry would keep the machine's id


def test_outside_its_environment_the_node_says_so():
    command = [sys.executable, "-I", "-S", ROOT / "scripts/hyperdum_node"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "activate the virtual environment" in done.stderr


def test_the_gpu_tests_load_without_the_libraries_for_bags_and_messages():
    pytest.importorskip("torch")
    absent = ("pydantic", "rosbags", "mcap", "zstandard", "lz4", "DracoPy", "av", "motmetrics", "typer")
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import test_engines_on_gpu"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "test/gpu", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
