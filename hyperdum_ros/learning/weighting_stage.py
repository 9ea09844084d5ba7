"""The fourth stage: the weighting and the layers after fusion learn from faulty sensors. The encoders are frozen."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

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

    def gate(self, name: str) -> Gate:
        return cast(Gate, self.gates[name])

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The head's map, and the lidar's and the cameras' readings. The rasters may be crops of the whole map."""
        with torch.no_grad():
            lidar, symptoms = (
                self.detector.lidar_encoder(batch["raster"]),
                self.detector.lidar_symptoms(batch["sweeps"]),
            )
            camera, camera_symptoms = self.detector.camera_encoder(batch["strips"])
        gate, (table, prototypes, levels) = self.gate("lidar_gate"), self._profiles["lidar_gate"]
        surprise = gate.surprise(lidar.mean((2, 3)), symptoms.flatten(2), table, prototypes)
        # A crop's channel averages are not the whole map's, so the lidar's gains for them are left at zero.
        weights, reading = gate.weigh(surprise._replace(channels=torch.zeros_like(surprise.channels)), levels)
        weights = weights.take_along_dim(batch["sectors"].flatten(1)[:, None], 2).view(lidar.shape)
        camera, camera_reading = self.gates["camera_gate"](camera, *self._profiles["camera_gate"], camera_symptoms)
        return self.detector.head(lidar * weights, camera, batch["table"]), reading, camera_reading


def train_weighting(network: GatedDetector, crops: Crops, steps: int, checkpoint: Path) -> None:
    head = network.detector.head
    network.eval().requires_grad_(False)
    nn.ModuleList([head, network.gates]).train().requires_grad_(True)

    def losses(rng: Generator) -> dict[str, Tensor]:
        batch = crops.batch(rng, head.out.weight.device, gated=True)
        return detection_losses(network(batch)[0], batch)

    optimise(network, losses, steps, 2e-3, checkpoint, quick=list(network.gates.parameters()))
