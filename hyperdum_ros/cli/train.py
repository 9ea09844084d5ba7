"""hyperdum train"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hyperdum_ros.errors import InputError
from hyperdum_ros.settings import Settings


def train(
    bags: Annotated[list[Path], typer.Argument(metavar="BAG...", help="Bags with a Detection3DArray topic of labels.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to write.")],
    steps: Annotated[int, typer.Option(min=1, help="Of the detector.")] = 12_000,
    symptom_steps: Annotated[int, typer.Option(min=1, help="Of each branch that shows a sensor's faults.")] = 7000,
    weighting_steps: Annotated[int, typer.Option(min=1, help="Of the weighting and the layers after fusion.")] = 4000,
    simulated_frames: Annotated[int, typer.Option(min=0, help="To add to the bags' frames.")] = 150,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PATTERN", help="The context of bags whose name matches; the rest are day. May be repeated."
        ),
    ] = None,
    patch_dimensions: Annotated[int, typer.Option(min=64, max=100_000, help="Of a patch's hypervector.")] = 512,
    bins: Annotated[int, typer.Option(min=1, max=1000, help="Of the ML and MAP layers' histograms.")] = 25,
    smoothing: Annotated[
        float | None, typer.Option(min=1e-12, max=1, help="Of those layers. Chosen on held-out frames if not given.")
    ] = None,
    base_frame: Annotated[str, typer.Option(help="The frame of the labels.")] = Settings.base_frame,
    licence: Annotated[
        str, typer.Option(help="The terms that the data puts on the weights, for the card.")
    ] = "not stated",
) -> None:
    """Train a model on labelled bags. Run the same command again to resume."""
    from hyperdum_ros.learning import train as library
    from hyperdum_ros.learning.recipe import Recipe

    contexts = tuple((name, pattern) for name, _, pattern in (entry.partition("=") for entry in context or []))
    for name, pattern in contexts:
        if not (name and pattern and any(bag.resolve().match(pattern) for bag in bags)):
            raise InputError(f"--context {name}={pattern} matches no bag. Write it as in --context 'rain=wet-*'.")
    paths = tuple(dict.fromkeys(bag.resolve() for bag in bags))
    recipe = Recipe(
        paths,
        steps,
        symptom_steps,
        weighting_steps,
        simulated_frames,
        contexts,
        base_frame,
        patch_dimensions,
        bins,
        smoothing,
    )
    flags = {
        "steps": steps,
        "symptom-steps": symptom_steps,
        "weighting-steps": weighting_steps,
        "simulated-frames": simulated_frames,
        "patch-dimensions": patch_dimensions,
        "bins": bins,
        "smoothing": smoothing,
        "base-frame": base_frame,
    }
    words = [
        *(f"--{flag}={value}" for flag, value in flags.items() if value is not None),
        *(f"--context={entry}" for entry in context or []),
    ]
    command = shlex.join(["hyperdum", "train", *(path.name for path in paths), "--out=MODEL", *words])
    print(f"Model: {library.train(recipe, out, {'licence': licence, 'command': command}).folder.resolve()}")
