"""Our detector's keys of a card, and the steps that follow from them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from hyperdum_ros.hdc.spec import GateSpec
from hyperdum_ros.probability.classes import ClassLayer
from hyperdum_ros.runtime.card import Card, Step
from hyperdum_ros.runtime.model import Model
from hyperdum_ros.runtime.shapes import Shapes
from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR, SENSOR_KINDS, SensorKind
from hyperdum_ros.sensors.needs import SensorNeeds
from hyperdum_ros.settings import Settings
from hyperdum_ros.tasks.detection.layout import HISTORY, MAX_CLASSES, Layout
from hyperdum_ros.tasks.detection.output import BoxOutput
from hyperdum_ros.tasks.detection.range_images import SECTORS
from hyperdum_ros.tasks.detection.scoring import SCORER_SHAPES, class_layer_shapes, padded_calibration
from hyperdum_ros.tasks.detection.task import DetectionTask
from hyperdum_ros.tasks.detection.widths import Widths
from hyperdum_ros.tasks.task import TaskConfig, missing_output
from hyperdum_ros.yaml_files import check_range

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class DetectorConfig(TaskConfig):
    """The sizes of our own detector, and the layer that turns its class logits into probabilities."""

    layout: Layout
    widths: Widths
    class_layer: ClassLayer

    def __post_init__(self) -> None:
        """Refuse absurd sizes, since memory is allocated by them."""
        has_duplicates = len(set(self.classes)) != len(self.classes)
        if has_duplicates or not 1 <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"layout.classes must be from 1 to {MAX_CLASSES}, each named once")
        check_range("layout.cell_m", self.layout.cell_m, 1e-6, 100)
        check_range("layout.cells", self.layout.cells, 32, 2048)
        check_range("layout.strip_width", self.layout.strip_width, 4, 8192)
        check_range("layout.strip_height", self.layout.strip_height, 4, 1024)
        check_range("layout.history_s", self.layout.history_s, 0, 10)
        for kind in SENSOR_KINDS.values():
            min_width = 1 if kind.is_primary else 0
            check_range(f"widths.{kind.name}", self.widths.of(kind.name), min_width, 1024)
        for width in self.widths.fusion:
            check_range("widths.fusion", width, 1, 1024)

    @classmethod
    def claims(cls, keys: Mapping[str, Any]) -> bool:
        return True

    @property
    def classes(self) -> tuple[str, ...]:
        return self.layout.classes

    @property
    def sensor_kinds(self) -> Collection[str]:
        return [kind for kind in SENSOR_KINDS if self.widths.of(kind)]

    @property
    def needs(self) -> SensorNeeds:
        return SensorNeeds(min_image_width=self.layout.strip_width)

    @property
    def output(self) -> BoxOutput:
        return BoxOutput()

    @property
    def range_m(self) -> float:
        return self.layout.range_m

    def start(self, model: Model["DetectorConfig"], settings: Settings) -> DetectionTask:
        return DetectionTask(model, settings)

    def torch_modules(self) -> "Mapping[str, nn.Module]":
        from hyperdum_ros.tasks.detection.networks.detector import Detector  # a replay on the CPU has no PyTorch

        return dict(Detector(self.layout, self.widths).named_children())

    def find_problem(self, card: Card[Any]) -> str | None:
        expected_steps = detector_steps(self.layout, self.widths)
        for index, (step, expected) in enumerate(zip_longest(card.steps, expected_steps)):
            if step and expected and step.gate and expected.gate:  # the dimensions are chosen at training
                gate = replace(
                    expected.gate,
                    channel_dimensions=step.gate.channel_dimensions,
                    patch_dimensions=step.gate.patch_dimensions,
                )
                expected = replace(expected, gate=gate)
            if step != expected:
                wanted = expected or "no further step"
                return f"steps.{index} is not what its layout and widths call for, which is {wanted}"
        return missing_output(card, ["head"])

    def upgrade_calibration(self, arrays: dict[str, NDArray]) -> dict[str, NDArray]:
        return padded_calibration(arrays)

    @property
    def usual_returns_shape(self) -> tuple[int, ...]:
        return (SECTORS,)

    def array_shapes(self) -> Shapes:
        return SCORER_SHAPES | class_layer_shapes(len(self.classes))


def detector_steps(
    layout: Layout, widths: Widths, patch_dimensions: int = GateSpec.patch_dimensions
) -> tuple[Step, ...]:
    """Return the steps of our detector. In stored names, `symptoms` are the fault features."""
    steps = _cloud_steps(LIDAR, widths, patch_dimensions)
    if widths.radar:
        steps += _cloud_steps(RADAR, widths, patch_dimensions)
        steps.append(Step("radar_fusion", ("lidar_weighted", "radar_weighted"), ("lidar_weighted",)))
    camera_gate = GateSpec(widths.camera, layout.camera_patches, patch_dimensions=patch_dimensions)
    steps.append(Step("camera_encoder", (CAMERA.feature_input,), ("camera_features", "camera_symptoms")))
    steps.append(_gate_step(CAMERA, camera_gate))
    history = (HISTORY,) if layout.history_s else ()
    steps.append(Step("head", ("lidar_weighted", "camera_weighted", "table", *history), ("head",)))
    return tuple(steps)


def _cloud_steps(kind: SensorKind, widths: Widths, patch_dimensions: int) -> list[Step]:
    gate = GateSpec(widths.of(kind.name), (1, SECTORS), patch_dimensions=patch_dimensions, radial=True)
    return [
        Step(f"{kind.name}_encoder", (kind.feature_input,), (f"{kind.name}_features",)),
        Step(f"{kind.name}_symptoms", (kind.fault_input,), (f"{kind.name}_symptoms",)),
        _gate_step(kind, gate),
    ]


def _gate_step(kind: SensorKind, gate: GateSpec) -> Step:
    inputs = f"{kind.name}_features", f"{kind.name}_symptoms"
    outputs = f"{kind.name}_weighted", f"{kind.name}_reading"
    return Step(kind.gate, inputs, outputs, gate)
