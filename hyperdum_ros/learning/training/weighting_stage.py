"""The fourth stage: the weighting and the layers after fusion learn from faulty sensors. The encoders are frozen."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from hyperdum_ros.hdc.gate import Gate
from hyperdum_ros.learning.training.crops import Crops
from hyperdum_ros.learning.training.loop import Stage
from hyperdum_ros.learning.training.losses import DetectionLosses
from hyperdum_ros.sensors.kinds import SENSOR_KINDS
from hyperdum_ros.tasks.detection.networks.detector import Detector


class GatedDetector(nn.Module):
    """The detector with its gates. `gate_inputs` holds each gate's `Profile.gate_inputs`, by the gate's name."""

    def __init__(
        self, detector: Detector, gates: Mapping[str, Gate], gate_inputs: Mapping[str, Sequence[Tensor]]
    ) -> None:
        super().__init__()
        self.detector = detector
        self.gates = nn.ModuleDict(gates)
        self._gate_inputs = gate_inputs

    @property
    def device(self) -> torch.device:
        return self.detector.head.out.weight.device

    def gate_of(self, kind: str) -> Gate:
        return cast(Gate, self.gates[SENSOR_KINDS[kind].gate])

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the head's output, and the gates' readings by kind of sensor. The rasters may be crops of the map."""
        with torch.no_grad():
            features = self.detector.encode(batch)
            fault_features = {
                kind: self.detector.fault_features(kind, batch[SENSOR_KINDS[kind].fault_input]).float()
                for kind in features
            }
        weighted = {}
        readings = {}
        with torch.autocast(self.device.type, enabled=False):  # the hypervectors' phases need every bit
            for kind in features:
                weighted[kind], readings[kind] = self._weigh(kind, features[kind], fault_features[kind], batch)
        return self.detector.fuse(weighted, batch).float(), readings

    def _weigh(
        self, kind: str, features: Tensor, fault_features: Tensor, batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return one kind of sensor's weighted features, and its gate's readings."""
        gate = self.gate_of(kind)
        table, prototypes, levels = self._gate_inputs[SENSOR_KINDS[kind].gate]
        if not gate.spec.radial:
            return gate(features, table, prototypes, levels, fault_features)

        # The features may be a crop, so the batch says which sector each cell is in.
        surprise = gate.surprise(features.float().mean((2, 3)), fault_features.flatten(2), table, prototypes)
        # A crop's channel averages are not the whole map's, so the gains for them are left at zero.
        surprise = surprise._replace(channels=torch.zeros_like(surprise.channels))
        weights, readings = gate.weigh(surprise, levels)
        return features * by_place(weights, batch["sectors"]), readings


def by_place(weights: Tensor, patches: Tensor) -> Tensor:
    """Look up (N, C, P) weights by each cell's (N, H, W) patch. Return (N, C, H, W), with channels last in memory."""
    batch_size, _, patch_count = weights.shape
    samples = torch.arange(batch_size, device=weights.device)[:, None, None]
    table = weights.mT.flatten(0, 1)  # (N * P, C)
    return nn.functional.embedding(samples * patch_count + patches, table).permute(0, 3, 1, 2)


def train_weighting(network: GatedDetector, crops: Crops, stage: Stage, detection_losses: DetectionLosses) -> None:
    """Train the gates' gains and the layers after them, on crops with faults."""
    network.eval().requires_grad_(False)
    trained = nn.ModuleList([*network.detector.after_gates(), network.gates])
    trained.train().requires_grad_(True)

    def losses(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        output, _ = network(batch)
        return detection_losses(output, batch)

    stage.run(trained, losses, quick=list(network.gates.parameters()), draw=partial(crops.batch, gated=True))
