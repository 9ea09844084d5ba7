"""The commands, and how their errors reach the user."""

import sys

import typer

from hyperdum_ros.cli.bench import bench
from hyperdum_ros.cli.build import build
from hyperdum_ros.cli.demo import demo
from hyperdum_ros.cli.doctor import doctor
from hyperdum_ros.cli.evaluate import evaluate
from hyperdum_ros.cli.export import export
from hyperdum_ros.cli.fit import fit
from hyperdum_ros.cli.replay import replay
from hyperdum_ros.cli.study import study
from hyperdum_ros.cli.train import train
from hyperdum_ros.errors import EngineError, InputError

EXTRAS = {
    "torch": "train",
    "onnx": "train",
    "huggingface_hub": "train",
    "torchhd": "bench",
    "ray": "fleet",
    "tensorrt": "gpu",
}

app = typer.Typer(
    help="Camera and lidar 3D detection that knows when a sensor can't be trusted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (replay, evaluate, demo, doctor, fit, train, study, export, build, bench):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="hyperdum")
    except (InputError, EngineError, OSError) as error:
        sys.exit(" ".join(str(error).split()))
    except ModuleNotFoundError as error:
        if error.name == "rclpy":
            sys.exit("This needs ROS 2: source its setup.bash, and use a Python that sees its packages.")
        if error.name not in EXTRAS:
            raise
        sys.exit(f"This needs {error.name}. In a checkout of hyperdum_ros, run: pip install '.[{EXTRAS[error.name]}]'")
