"""hyperdum replay"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hyperdum_ros.cli.options import with_settings
from hyperdum_ros.errors import InputError
from hyperdum_ros.settings import Settings


@with_settings
def replay(
    settings: Settings,
    bags: Annotated[list[Path], typer.Argument(metavar="BAG...", help="Recordings. No ROS is needed.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the results; with several bags, a folder in it for each.")
    ],
) -> None:
    """Detect on bags, and write the detections and a report."""
    if len(bags) == 1:
        return replay_one(bags[0], out, settings)
    names, failed = [bag.resolve().name for bag in bags], False
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two bags are named {twice[0]}, and would share a folder. Replay them apart.")
    for bag, name in zip(bags, names, strict=True):
        try:
            replay_one(bag, out / name, settings)
        except InputError as error:
            print(f"{bag}: {error}", file=sys.stderr)
            failed = True
    raise typer.Exit(int(failed))


def replay_one(bag: Path, out: Path, settings: Settings) -> None:
    from hyperdum_ros.evaluation import replay as library

    summary = library.replay(bag, out, settings)
    for warning in summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"{summary['frames']} frames, {summary['latency_ms']['total']['median']:.0f} ms each on {summary['engine']}")
    for topic, sensor in summary["sensors"].items():
        print(f"  {topic}: {', '.join(f'{count} {state}' for state, count in sensor['frames'].items())}")
    print(f"Report: {(out / library.REPORT).resolve()}")
