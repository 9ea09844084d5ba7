"""hyperdum export"""

from pathlib import Path
from typing import Annotated

import typer


def export(
    model: Annotated[Path, typer.Argument(help="A model folder. Its card and safetensors are enough.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model folder to write. It may be the same one.")],
) -> None:
    """Make a model's ONNX graphs from its weights, and check them against PyTorch."""
    from hyperdum_ros.learning import export as library

    print(f"Model: {library.export(model, out).folder.resolve()}")
