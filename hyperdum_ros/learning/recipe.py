"""What to train, and on what."""

from dataclasses import dataclass, field
from pathlib import Path

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.sizes import Widths
from hyperdum_ros.detection.sweeps import SECTORS
from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.probability.layers import BINS
from hyperdum_ros.runtime.card import Step

DEFAULT_CONTEXT = "day"
OUTPUTS = ("head", "lidar_reading", "camera_reading")


@dataclass(frozen=True)
class Recipe:
    bags: tuple[Path, ...]
    steps: int
    symptom_steps: int
    weighting_steps: int
    simulated_frames: int
    contexts: tuple[tuple[str, str], ...] = ()  # a context, and a pattern for the names of its bags
    base_frame: str = "base_link"
    patch_dimensions: int = GateSpec.patch_dimensions
    bins: int = BINS
    smoothing: float | None = None
    layout: Layout = field(default_factory=Layout)
    widths: Widths = field(default_factory=Widths)

    def context_of(self, bag: Path) -> str:
        return next((name for name, pattern in self.contexts if bag.match(pattern)), DEFAULT_CONTEXT)

    def graph_steps(self) -> tuple[Step, ...]:
        lidar = GateSpec(self.widths.lidar, (1, SECTORS), patch_dimensions=self.patch_dimensions, radial=True)
        camera = GateSpec(self.widths.camera, self.layout.camera_patches, patch_dimensions=self.patch_dimensions)
        return (
            Step("lidar_encoder", ("raster",), ("lidar_features",)),
            Step("lidar_symptoms", ("sweeps",), ("lidar_symptoms",)),
            Step("lidar_gate", ("lidar_features", "lidar_symptoms"), ("lidar_weighted", "lidar_reading"), lidar),
            Step("camera_encoder", ("strips",), ("camera_features", "camera_symptoms")),
            Step("camera_gate", ("camera_features", "camera_symptoms"), ("camera_weighted", "camera_reading"), camera),
            Step("head", ("lidar_weighted", "camera_weighted", "table"), ("head",)),
        )
