"""hyperdum train"""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hyperdum_ros.cli import runs
from hyperdum_ros.settings import Settings


def train(
    bags: Annotated[
        list[Path], typer.Argument(metavar="BAG...", help="Bags with a topic of labels, datasets, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to write.")],
    parent: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="A model to fine-tune; `default` is the shipped one.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="small (to 51 m, for a CPU), or large (to 82 m, for GPUs). small if not given.")
    ] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="In place of the usual four. May be repeated.")
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Of the detector. The preset's if not given.")] = None,
    symptom_steps: Annotated[
        int | None, typer.Option(min=1, help="Of each branch that shows a sensor's faults.")
    ] = None,
    weighting_steps: Annotated[
        int | None, typer.Option(min=1, help="Of the weighting and the layers after fusion.")
    ] = None,
    batch: Annotated[int | None, typer.Option(min=2, help="Crops in each process's step.")] = None,
    mixed_precision: Annotated[
        bool | None, typer.Option(help="Use bfloat16. If not given, on a GPU that has it.", show_default=False)
    ] = None,
    simulated_frames: Annotated[
        int | None, typer.Option(min=0, help="To add to the bags' frames. 150, or none with new kinds of class.")
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PATTERN",
            help="The context of bags whose name matches; the rest are a dataset's own, or day. May be repeated.",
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
    from hyperdum_ros.data.drives import find_drives
    from hyperdum_ros.detection.matching import are_road_users
    from hyperdum_ros.learning import train as library
    from hyperdum_ros.learning.recipe import SIMULATED_FRAMES, Recipe, class_names, starting_point

    paths = tuple(drive.resolve() for drive in find_drives(bags))
    contexts = runs.contexts_of(context, list(paths))
    sizes, folder = starting_point(preset, parent)
    layout = replace(sizes.layout, classes=class_names(classes)) if classes else sizes.layout
    if simulated_frames is None:
        simulated_frames = SIMULATED_FRAMES * are_road_users(layout.classes)
    recipe = Recipe(
        paths,
        steps or sizes.steps[0],
        symptom_steps or sizes.steps[1],
        weighting_steps or sizes.steps[2],
        simulated_frames,
        contexts,
        base_frame,
        patch_dimensions,
        bins,
        smoothing,
        layout,
        sizes.widths,
        batch or sizes.crops,
        sizes.crop_cells,
        folder,
        mixed_precision,
    )
    flags = {
        "from": folder and folder.resolve().name,
        "preset": preset,
        "steps": recipe.steps,
        "symptom-steps": recipe.symptom_steps,
        "weighting-steps": recipe.weighting_steps,
        "batch": recipe.crops,
        "simulated-frames": simulated_frames,
        "patch-dimensions": patch_dimensions,
        "bins": bins,
        "smoothing": smoothing,
        "base-frame": base_frame,
    }
    words = [
        *(f"--{flag}={value}" for flag, value in flags.items() if value is not None),
        *(f"--class={name}" for name in classes or []),
        *(f"--context={entry}" for entry in context or []),
    ]
    command = shlex.join(["hyperdum", "train", *(path.name for path in paths), "--out=MODEL", *words])
    if model := library.train(recipe, out, {"licence": licence, "command": command}):
        print(f"Model: {model.folder.resolve()}")
