"""The package as colcon builds it, and as `ros2 launch` starts it."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("colcon_core")
from ros_harness import DETECTIONS, Vehicle, by_frame, total_score
from support import copy_compiled_kernels, copy_sources, read_frames

ROS2_LAUNCH = ["ros2", "launch", "--noninteractive"]
needs_ros2 = pytest.mark.skipif(not shutil.which("ros2"), reason="there is no ros2 command")


@pytest.fixture(scope="module")
def sourced(tmp_path_factory):
    """Return a function that wraps a command to run in a built workspace, with the sources out of reach."""
    workspace = tmp_path_factory.mktemp("workspace")
    copy_sources(workspace / "src/hyperdum_ros")
    subprocess.run([sys.executable, "-m", "colcon", "build"], cwd=workspace, check=True, capture_output=True)
    shutil.rmtree(workspace / "src")
    (package,) = workspace.glob("install/**/*-packages/hyperdum_ros")
    copy_compiled_kernels(package)
    script = 'cd "$0" && PATH="$1:$PATH" && shift && . install/local_setup.bash && exec "$@"'
    return lambda *command: ["bash", "-c", script, str(workspace), os.path.dirname(sys.executable), *command]


def lowest_score_of_installed_node(command, records, folder):
    """Start the node, check that it loads the installed model, and return its lowest score in the first frame."""
    with closing(Vehicle(folder)) as vehicle:
        vehicle.start(command=command)
        vehicle.connect(records)
        vehicle.send(by_frame(records)[0])
        (message,) = vehicle.wait(lambda: vehicle.heard[DETECTIONS])
        assert "install/hyperdum_ros/share/hyperdum_ros/models/default" in vehicle.log
    return min(map(total_score, message.detections))


def test_the_installed_node_runs_the_installed_model(sourced, records, tmp_path):
    command = sourced("install/hyperdum_ros/lib/hyperdum_ros/hyperdum_node")
    assert lowest_score_of_installed_node(command, records, tmp_path) < 0.5


@needs_ros2
def test_the_launch_file_passes_its_arguments_to_the_node(sourced, records, tmp_path):
    arguments = ["min_score:=0.5", "lidar_topics:=/lidar/points"]
    command = sourced(*ROS2_LAUNCH, "hyperdum_ros", "perception.launch.py", *arguments)
    assert lowest_score_of_installed_node(command, records, tmp_path) >= 0.5


VEHICLE_LAUNCH_FILE = """
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription, LogInfo, RegisterEventHandler, Shutdown, TimerAction
from launch.event_handlers import OnProcessExit
from launch.substitutions import PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

def generate_launch_description():
    ours = PathJoinSubstitution([FindPackageShare("hyperdum_ros"), "launch", "perception.launch.py"])
    later = TimerAction(period=1.0, actions=[LogInfo(msg="the vehicle still runs"), Shutdown()])
    watch = OnProcessExit(on_exit=lambda event, _: [later] if "hyperdum_node" in event.process_name else [])
    return LaunchDescription([RegisterEventHandler(watch), IncludeLaunchDescription(ours)])
"""


@needs_ros2
@pytest.mark.parametrize("with_bag", [False, True])
def test_the_nodes_exit_ends_a_launch_only_if_it_plays_a_bag(sourced, demo_bag, tmp_path, with_bag):
    (tmp_path / "vehicle.launch.py").write_text(VEHICLE_LAUNCH_FILE)
    arguments = ["model:=/nowhere", f"bag:={demo_bag}"] if with_bag else ["model:=/nowhere"]
    command = sourced(*ROS2_LAUNCH, tmp_path / "vehicle.launch.py", *arguments)
    environment = os.environ | {"ROS_LOG_DIR": str(tmp_path), "ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert "no model folder" in done.stdout + done.stderr
    assert ("the vehicle still runs" in done.stdout) == (not with_bag)


def test_the_command_is_on_the_workspaces_path_and_replays(sourced, demo_bag, tmp_path):
    script = 'command -v hyperdum && hyperdum --help && hyperdum replay "$0" --duration=0.25 --out="$1"'
    found = subprocess.run(sourced("sh", "-c", script, demo_bag, tmp_path), capture_output=True, text=True, check=True)
    assert read_frames(tmp_path)[0]["detections"]
    assert "install/hyperdum_ros/bin/hyperdum" in found.stdout
    assert "replay" in found.stdout
