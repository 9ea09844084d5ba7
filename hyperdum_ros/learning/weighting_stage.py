"""The third stage: the weighting and the layers after fusion learn from faulty sensors. The encoders are frozen."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn

from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.learning.crops import Crops
from hyperdum_ros.learning.loop import optimise
from hyperdum_ros.learning.losses import detection_losses
from hyperdum_ros.networks.detector import Detector


class GatedDetector(nn.Module):
    def __init__(self, detector: Detector, gates: Mapping[str, Gate], profiles: Mapping[str, Sequence[Tensor]]) -> None:
        super().__init__()
        self.detector, self.gates, self._profiles = detector, nn.ModuleDict(gates), profiles

    def weighted(self, raster: Tensor, strips: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The lidar's and the cameras' weighted features, and the two gates' readings."""
        with torch.no_grad():
            (lidar, support), camera = self.detector.lidar_encoder(raster), self.detector.camera_encoder(strips)
        lidar, lidar_reading = self.gates["lidar_gate"](lidar, *self._profiles["lidar_gate"], support)
        camera, camera_reading = self.gates["camera_gate"](camera, *self._profiles["camera_gate"])
        return lidar, camera, [lidar_reading, camera_reading]


def train_weighting(network: GatedDetector, crops: Crops, steps: int, checkpoint: Path) -> None:
    head = network.detector.head
    network.eval().requires_grad_(False)
    nn.ModuleList([head, network.gates]).train().requires_grad_(True)

    def losses(rng: Generator) -> dict[str, Tensor]:
        batch = crops.batch(rng, head.out.weight.device, gated=True)
        lidar, camera, _ = network.weighted(batch["raster"], batch["strips"])
        side = batch["heat"].shape[1]
        windows = [
            whole[:, row : row + side, column : column + side]
            for whole, (row, column) in zip(lidar, batch["window"], strict=True)
        ]
        return detection_losses(head(torch.stack(windows), camera, batch["table"]), batch)

    optimise(network, losses, steps, 1e-3, checkpoint, quick=list(network.gates.parameters()))
