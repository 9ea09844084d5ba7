"""The network's inputs, each of which an engine may make on the host or on its device."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.raster import rasterise
from hyperdum_ros.detection.strips import make_strip, strip_map
from hyperdum_ros.frame import Image

if TYPE_CHECKING:
    from torch import Tensor

MIN_CAPACITY = 1 << 15


@dataclass(frozen=True)
class Raster:
    points: NDArray
    layout: Layout

    def on_host(self) -> NDArray:
        layout = self.layout
        return rasterise(self.points, -layout.range_m, -layout.range_m, layout.cells, layout.cell_m)[None]

    def parts(self) -> list[NDArray]:
        """Padded to a power of two, so that a lidar's scans share one or two shapes."""
        padded = np.empty((max(1 << (len(self.points) - 1).bit_length(), MIN_CAPACITY), 3), np.float32)
        padded[: len(self.points)], padded[len(self.points) :] = self.points, np.nan
        return [padded]

    def on_device(self, parts: "list[Tensor]") -> "Tensor":
        from hyperdum_ros.detection import on_device

        return on_device.rasterise(parts[0], self.layout)[None]


@dataclass(frozen=True)
class Strips:
    images: list[Image | None]  # a missing camera keeps its slot
    layout: Layout

    def on_host(self) -> NDArray:
        blank = np.zeros((self.layout.strip_height, self.layout.strip_width, 3), np.uint8)
        return np.stack([make_strip(image, self.layout) if image else blank for image in self.images])

    def parts(self) -> list[NDArray]:
        """Pixels and map for each camera; both empty for a missing one."""
        nothing = np.zeros(0, np.uint8)
        pairs = [
            (image.pixels, strip_map(image.camera, self.layout)[1]) if image else (nothing, nothing)
            for image in self.images
        ]
        return [part for pair in pairs for part in pair]

    def on_device(self, parts: "list[Tensor]") -> "Tensor":
        from hyperdum_ros.detection import on_device

        return on_device.make_strips(parts[::2], parts[1::2], self.layout)
