"""The interface to one tool's layout of scans and label files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from numpy.typing import NDArray

from hyperdum_ros.data.datasets.reading import finite_array
from hyperdum_ros.frame import Image, Labels

MAX_SIZE_M = 200  # which a car exceeds in centimetres


class LabelFormat(ABC):
    """A scene is a folder with a file of points and a file of labels for each frame, which share their stem."""

    label_folder: str  # in a scene
    suffix: str  # of a label file

    @abstractmethod
    def read(self, file: Path) -> Labels:
        """Return one frame's labels, or raise an InputError that names the file."""

    @abstractmethod
    def text(self, labels: Labels) -> str:
        """Return the content of one frame's label file."""

    @abstractmethod
    def write_frame(self, scene: Path, stem: str, points: NDArray, images: Mapping[str, Image]) -> None:
        """Write (N, 4) float32 points with their intensities, and the images by camera, if the format has a place."""

    def finish(self, scene: Path, stems: Sequence[str]) -> None:  # noqa: B027
        """Write what belongs to the scene as a whole."""


def new_file(scene: Path, *parts: str) -> Path:
    """Return a path in a scene, once its folder exists."""
    path = scene.joinpath(*parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def check_box(box: Sequence[float]) -> None:
    """Raise a ValueError unless seven numbers are a centre, a size and a yaw."""
    finite_array(box)
    if min(box[3:6]) <= 0:
        raise ValueError("a size is not above 0")
    if max(box[3:6]) > MAX_SIZE_M:
        raise ValueError(f"a size is over {MAX_SIZE_M}, and sizes are in metres")
