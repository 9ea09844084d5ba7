"""The commands, and how their errors reach the user."""

import sys

import typer

from hyperdum_ros.cli.demo import demo
from hyperdum_ros.cli.export import export
from hyperdum_ros.cli.replay import replay
from hyperdum_ros.cli.train import train
from hyperdum_ros.errors import EngineError, InputError

TRAIN_EXTRA = ("torch", "onnx", "huggingface_hub")

app = typer.Typer(
    help="Camera and lidar 3D detection that knows when a sensor can't be trusted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (replay, demo, train, export):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="hyperdum")
    except (InputError, EngineError, OSError) as error:
        sys.exit(" ".join(str(error).split()))
    except ModuleNotFoundError as error:
        if error.name not in TRAIN_EXTRA:
            raise
        sys.exit(f"This command needs {error.name}. In a checkout of hyperdum_ros, run: pip install '.[train]'")
