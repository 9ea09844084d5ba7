"""The study's command, run once on simulated drives. test_variants.py checks what each variant does."""

from itertools import combinations

import numpy as np
import pytest
from support import hyperdum_with_few_repeats
from typer.testing import CliRunner

from hyperdum_ros.cli.main import app
from hyperdum_ros.data.simulation.demo_drive import write_demo_bag
from hyperdum_ros.errors import InputError
from hyperdum_ros.research.study.variants import VARIANTS
from hyperdum_ros.runtime.model import read_arrays

LEFT_OUT = (  # to save time, since each differs only in a setting from one that runs
    "control-again",
    "no-channel",
    "one-prototype",
    "drive-prototypes",
    "d5000",
    "p16",
    "convolution",
    "noise",
    "clean-dropout",
    "clean-postnet",
    "clean-ldu",
)
NAMES = [name for name in VARIANTS if name not in LEFT_OUT]
WEIGHTED = [name for name in NAMES if VARIANTS[name].weights_sensors]
TEST_BAG = "te|st"  # which would split a table's cell unless it is escaped


def run_study(training_bag, folder):
    paths = ["--test", folder / TEST_BAG, "--out", folder / "out"]
    only = [f"--only={name}" for name in NAMES]
    return hyperdum_with_few_repeats("study", training_bag, *paths, "--steps=2", "--test-frames=1", *only)


@pytest.fixture(scope="module")
def study(demo_bag, once):
    """Return a folder with the test bag, the study's results in out/, and what it printed in stdout.txt."""

    def fill(folder):
        write_demo_bag(folder / TEST_BAG, frames=4)
        done = run_study(demo_bag, folder)
        assert done.returncode == 0, done.stderr
        (folder / "stdout.txt").write_text(done.stdout)

    return once("study", fill)


@pytest.fixture(scope="module")
def rows(study):
    """Return the tables' rows by title, each as its cells by column. Of rows with one title, the first is kept."""
    by_title = {}
    for paragraph in (study / "out/study.md").read_text().split("\n\n"):
        if not paragraph.startswith("|"):
            continue
        columns, _, *body = (line[2:-2].split(" | ") for line in paragraph.splitlines())
        for cells in body:
            by_title.setdefault(cells[0], dict(zip(columns, cells, strict=True)))
    return by_title


@pytest.fixture(scope="module")
def metrics(study):
    """Return each variant's stored metrics. Two steps change too little to show in the tables' rounded figures."""
    by_name = {}
    for name in NAMES:
        (path,) = study.glob(f"out/*/{name}-?.safetensors")
        by_name[name] = read_arrays(path)
    return by_name


def test_every_variant_has_a_row_and_still_finds_vehicles(rows):
    for name in NAMES:
        row = rows[VARIANTS[name].title]
        clean_ap = row.get("Clean AP") or row["Clean"]
        assert float(clean_ap) > 30, name


def test_a_test_drive_has_a_row_under_its_escaped_name(rows):
    assert r"te\|st" in rows


def test_no_two_variants_give_the_same_scores(metrics):
    """The calibration error changes with any box's score, so a variant that did nothing would equal another."""
    for first, second in combinations(NAMES, 2):
        assert metrics[first]["Clean.error"] != metrics[second]["Clean.error"], (first, second)


@pytest.mark.parametrize("name", WEIGHTED)
def test_a_weighting_has_learned_to_scale_both_sensors_features(metrics, name):
    lidar_kept, camera_kept = metrics[name]["kept"]
    assert np.nanmax(np.abs(lidar_kept - 1)) > 0
    assert np.nanmax(np.abs(camera_kept - 1)) > 0


@pytest.mark.parametrize("name", ["untuned", "control", "clean-control"])
def test_a_variant_without_a_weighting_keeps_all_features_and_adds_no_cost(metrics, name):
    assert np.nanmax(np.abs(metrics[name]["kept"] - 1)) == 0
    flops, parameters, _ = metrics[name]["cost"]
    assert flops == 0
    assert parameters == 0


def test_the_trained_model_lets_less_of_a_faulty_sensor_through(metrics):
    for nominal, faulty in metrics["model"]["kept"]:
        assert nominal > 0.95
        assert faulty < nominal - 0.05


def test_longer_hypervectors_cost_more(rows):
    def mflop(title):
        return float(rows[title]["MFLOP"].replace(",", ""))

    assert mflop("d = 20,000") > mflop("d = 625")


def test_the_cached_features_are_deleted_at_the_end(study):
    assert not list(study.glob("out/*/cache"))


def test_a_rerun_prints_the_same_and_repeats_no_work(demo_bag, study):
    again = run_study(demo_bag, study)
    assert again.stdout == (study / "stdout.txt").read_text()
    assert again.stderr == ""  # any work would show a progress bar


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        pytest.param([], "both trained on and tested on", id="a test bag that is trained on"),
        pytest.param(["--only=gates"], "no variant gates; use any of untuned, control", id="an unknown variant"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(demo_bag, tmp_path, flags, cause):
    arguments = ["study", demo_bag, "--test", demo_bag, "--out", tmp_path / "out", *flags]
    with pytest.raises(InputError, match=cause):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert not (tmp_path / "out").exists()
