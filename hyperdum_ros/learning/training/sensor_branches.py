"""Each kind of sensor's part of the detector, with a source of random observations to train its gate on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn

from hyperdum_ros.data.corruptions import FAULTS_BY_SENSOR, Corruption
from hyperdum_ros.learning.training.examples import Example, by_source, evenly_spaced
from hyperdum_ros.learning.training.lidar_rigs import LidarScan, recorded_scan
from hyperdum_ros.learning.training.observations import (
    Observation,
    observe_camera,
    observe_lidar,
    observe_radar,
    random_camera_image,
    recorded_moment,
    simulated_moment,
)
from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR, SensorKind
from hyperdum_ros.tasks.detection.inputs import Raster
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.networks.detector import Detector
from hyperdum_ros.tasks.detection.range_images import make_range_image

ANOMALY_SHARE = 0.15  # of a camera's or a lidar's faults, which are replaced by a generic anomaly
NIGHT_SHARE = 0.25
SIMULATED_LIDAR_SHARE = 0.4
MAX_SCANS_PER_DRIVE = 150


class SensorBranch(ABC):
    """An `image` here is a batch of cylindrical images for a camera, and of range images for a lidar or a radar."""

    kind: SensorKind

    def __init__(self, detector: Detector, examples: Sequence[Example], layout: Layout) -> None:
        self.faults = FAULTS_BY_SENSOR[self.kind.name]
        self._detector = detector
        self._layout = layout

    @property
    @abstractmethod
    def fault_module(self) -> nn.Module:
        """The layers that make the fault features, and nothing else."""

    @abstractmethod
    def features(self, example: Example, image: Tensor) -> Tensor:
        """Return the encoder's (1, C, H, W) features of a frame, of which the sensor has made that image."""

    @abstractmethod
    def draw(self, fault: Corruption | None, rng: Generator) -> Observation:
        """Return an observation of a random frame, with the fault if one is given."""

    def fault_features(self, image: Tensor) -> Tensor:
        """Return (N, C, patch rows, patch columns) fault features."""
        return self._detector.fault_features(self.kind.name, image)


class LidarBranch(SensorBranch):
    kind = LIDAR

    def __init__(self, detector: Detector, examples: Sequence[Example], layout: Layout) -> None:
        super().__init__(detector, examples, layout)
        drives = by_source(example for example in examples if len(example.points)).values()
        self._drives = [list(map(recorded_scan, evenly_spaced(drive, MAX_SCANS_PER_DRIVE))) for drive in drives]
        self._sizes = [_variety(drive) for drive in self._drives]

    @property
    def fault_module(self) -> nn.Module:
        return self._detector.lidar_symptoms

    def features(self, example: Example, image: Tensor) -> Tensor:
        return self._detector.lidar_encoder(_raster(example.points, self._layout, image.device))

    def draw(self, fault: Corruption | None, rng: Generator) -> Observation:
        if rng.random() < SIMULATED_LIDAR_SHARE:
            moment = simulated_moment(rng)
        else:
            drive = _choose_drive(self._drives, self._sizes, rng)
            scan, earlier = (drive[index] for index in rng.integers(len(drive), size=2))
            is_same_lidar = 0.8 * len(scan.rays) < len(earlier.rays) < 1.25 * len(scan.rays)
            moment = recorded_moment(scan, earlier if is_same_lidar else scan, rng)
        anomaly = fault is not None and rng.random() < ANOMALY_SHARE
        return observe_lidar(moment, fault, rng, anomaly)


class CameraBranch(SensorBranch):
    kind = CAMERA

    def __init__(self, detector: Detector, examples: Sequence[Example], layout: Layout) -> None:
        super().__init__(detector, examples, layout)
        drives = [[example for example in drive if example.cameras] for drive in by_source(examples).values()]
        self._drives = [drive for drive in drives if drive]
        self._image_counts = [sum(len(example.cameras) for example in drive) for drive in self._drives]

    @property
    def fault_module(self) -> nn.Module:
        return self._detector.camera_encoder.symptoms

    def features(self, example: Example, image: Tensor) -> Tensor:
        encoder = self._detector.camera_encoder
        return encoder.features(encoder.normalised(image))

    def draw(self, fault: Corruption | None, rng: Generator) -> Observation:
        drive = _choose_drive(self._drives, self._image_counts, rng)
        example = drive[rng.integers(len(drive))]
        night = rng.random() < NIGHT_SHARE
        pixels = random_camera_image(example, rng, night)
        anomaly = fault is not None and rng.random() < ANOMALY_SHARE
        return observe_camera(pixels, fault, rng, anomaly)


class RadarBranch(SensorBranch):
    kind = RADAR

    def __init__(self, detector: Detector, examples: Sequence[Example], layout: Layout) -> None:
        super().__init__(detector, examples, layout)
        self._clouds = [example.radar for example in examples if example.radar]

    @property
    def fault_module(self) -> nn.Module:
        return self._detector.radar_symptoms

    def features(self, example: Example, image: Tensor) -> Tensor:
        return self._detector.radar_encoder(_raster(example.radar_targets, self._layout.coarse, image.device))

    def draw(self, fault: Corruption | None, rng: Generator) -> Observation:
        radar = self._clouds[rng.integers(len(self._clouds))]
        return observe_radar(radar, fault, rng)


def sensor_branches(detector: Detector, examples: Sequence[Example], layout: Layout) -> list[SensorBranch]:
    """Return a branch for each kind of sensor that the detector has an encoder for."""
    branches = [LidarBranch(detector, examples, layout), CameraBranch(detector, examples, layout)]
    if detector.has_radar:
        branches.append(RadarBranch(detector, examples, layout))
    return branches


def _variety(drive: Sequence[LidarScan]) -> float:
    """Return how much a drive has to show. A wider view adds more than further frames do, which are much alike."""
    _, returns = make_range_image(drive[0].points, drive[0].origin)
    return max(np.count_nonzero(returns), 1) * len(drive) ** 0.5


def _choose_drive[T](drives: Sequence[list[T]], sizes: Sequence[float], rng: Generator) -> list[T]:
    """Draw a drive by the square root of its size, so that every rig counts, however long the others' drives are."""
    weights = np.sqrt(sizes)
    return drives[rng.choice(len(drives), p=weights / weights.sum())]


def _raster(points: NDArray, layout: Layout, device: torch.device) -> Tensor:
    return torch.from_numpy(Raster(points, layout).on_host()).to(device)
