"""What to train, and on what."""

from dataclasses import dataclass, field
from pathlib import Path

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.sizes import Widths
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.runtime.card import Step

DEFAULT_CONTEXT = "day"
OUTPUTS = ("head", "lidar_reading", "camera_reading")


@dataclass(frozen=True)
class Recipe:
    bags: tuple[Path, ...]
    steps: int
    weighting_steps: int
    simulated_frames: int
    contexts: tuple[tuple[str, str], ...] = ()  # a context, and a pattern for the names of its bags
    base_frame: str = "base_link"
    patch_dimensions: int = GateSpec.patch_dimensions
    layout: Layout = field(default_factory=Layout)
    widths: Widths = field(default_factory=Widths)

    def context_of(self, bag: Path) -> str:
        return next((name for name, pattern in self.contexts if bag.match(pattern)), DEFAULT_CONTEXT)

    def graph_steps(self) -> tuple[Step, ...]:
        lidar = GateSpec(self.widths.lidar, (4, 4), patch_dimensions=self.patch_dimensions)
        camera = GateSpec(self.widths.camera, (2, 4), patch_dimensions=self.patch_dimensions)
        return (
            Step("lidar_encoder", ("raster",), ("lidar_features", "lidar_support")),
            Step("lidar_gate", ("lidar_features", "lidar_support"), ("lidar_weighted", "lidar_reading"), lidar),
            Step("camera_encoder", ("strips",), ("camera_features",)),
            Step("camera_gate", ("camera_features",), ("camera_weighted", "camera_reading"), camera),
            Step("head", ("lidar_weighted", "camera_weighted", "table"), ("head",)),
        )
