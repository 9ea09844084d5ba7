"""Injecting faults into a replay, and the robustness table."""

import pytest
from support import CAMERA, LIDAR, evaluate, read_frames, replay

from hyperdum_ros.data import corruptions
from hyperdum_ros.data.bags.bag import Span
from hyperdum_ros.data.corruptions.injection import Injection
from hyperdum_ros.errors import InputError
from hyperdum_ros.evaluation import robustness
from hyperdum_ros.replay.evaluate import EvaluationOptions


class TestFogAndThenADeadCamera:
    @pytest.fixture(scope="class")
    @staticmethod
    def out(tmp_path_factory):
        return tmp_path_factory.mktemp("faults")

    @pytest.fixture(scope="class")
    @staticmethod
    def summary(demo_bag, out):
        fog = Injection.parse("Fog, severity=severe, from=0.05, to=0.35")
        dead_camera = Injection.parse(f"dead,sensor={CAMERA},from=0.45")
        return evaluate([demo_bag], out, faults=(fog, dead_camera), span=Span(0, 0.65))

    @pytest.mark.usefixtures("summary")
    def test_each_affects_only_its_sensor_during_its_span(self, out):
        sensors = [frame["sensors"] for frame in read_frames(out / "drive")]
        # A named fault outlasts its last bad scan.
        assert [health[LIDAR]["weight"] < 0.9 for health in sensors] == [False] + [True] * 6
        assert [health[CAMERA]["state"] for health in sensors] == ["ok"] * 5 + ["missing"] * 2

    def test_frames_with_a_fault_are_counted(self, summary):
        assert summary["metrics"]["injected.with.frames"] == 5
        assert summary["labelled_frames"] == 7

    def test_frames_with_a_fault_score_lower(self, summary):
        assert summary["metrics"]["injected.with.vehicle.ap"] < summary["metrics"]["injected.without.vehicle.ap"]


def test_a_frozen_lidar_gives_a_warning(demo_bag, tmp_path):
    summary = replay(demo_bag, tmp_path, faults=(Injection("frozen", sensor="lidar"),), span=Span(0, 0.45))
    assert "its driver repeats one frame" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("smog", "use one of"),
        ("fog,severity=2", "at most 1"),
        ("fog,0.5", "Write it as"),
        ("fog,from=nan", "no stretch"),
        ("dead", "which sensor"),
        ("ghosts", "only a radar"),
        (f"fog,sensor={CAMERA}", f"can befall {LIDAR}"),
    ],
)
def test_an_invalid_fault_is_refused(demo_bag, tmp_path, text, reason):
    with pytest.raises(InputError, match=reason):
        replay(demo_bag, tmp_path, faults=(Injection.parse(text),))


def test_an_evaluation_is_refused_if_its_fault_reached_no_frame(demo_bag, tmp_path):
    with pytest.raises(InputError, match="No labelled frame had the fault fog"):
        evaluate([demo_bag], tmp_path, faults=(Injection("fog", from_s=99),), span=Span(0, 0.05))


def test_robustness_tries_each_fault_at_each_severity_and_each_kind_of_sensor_dead():
    conditions = robustness.conditions(["lidar", "camera", "radar"], corruptions.SEVERITIES)
    assert len(conditions) == 23 * 3 + 3


class TestTheRobustnessTable:
    @pytest.fixture(scope="class")
    @staticmethod
    def metrics(demo_bag, tmp_path_factory):
        """With only two faults to try, of which the second needs a radar."""
        out = tmp_path_factory.mktemp("robustness")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(robustness, "FAULTS", ["fog", "ghosts"])
            return evaluate([demo_bag], out, EvaluationOptions(severities=["severe"]), span=Span(0, 0.75))["metrics"]

    def test_has_rows_only_for_the_rigs_sensors(self, metrics):
        rows = {key.split(".")[1] for key in metrics if key.startswith("robustness")}
        assert rows == {"mean", "fog_severe", "dead_lidar", "dead_camera"}

    def test_shows_that_fog_lowers_the_ap(self, metrics):
        assert metrics["robustness.fog_severe.vehicle.kept"] < 0.9

    def test_leaves_dead_sensors_out_of_the_mean(self, metrics):
        assert metrics["robustness.mean.vehicle.kept"] == metrics["robustness.fog_severe.vehicle.kept"]

    def test_gives_the_share_of_frames_in_which_each_fault_was_noticed(self, metrics):
        assert metrics["robustness.dead_lidar.noticed"] == 1
        assert metrics["robustness.fog_severe.noticed"] == pytest.approx(1 / 3, abs=1e-3)
