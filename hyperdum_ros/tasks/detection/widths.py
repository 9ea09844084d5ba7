"""How wide and how deep the detector is."""

from dataclasses import dataclass
from typing import Literal

Blocks = Literal["full", "light"]
FaultStem = Literal["resnet18", "shared"]


@dataclass(frozen=True)
class Widths:
    """The channel counts and the kinds of layer. The fields are keys of the card, and the defaults those of format 1.

    Args:
        lidar: The channels of the lidars' features.
        camera: The channels of each camera's features.
        fusion: The channels of the fusion network, at strides of 1, 2 and 4 head cells.
        radar: The channels of the radars' features. It is 0 for a model that was trained without radar.
        blocks: With "light", most of the bird's-eye layers are at the coarsest level, where they cost least.
        fault_stem: The first layers of a camera's fault features: a ResNet's, or "shared" with the camera's encoder.
    """

    lidar: int = 32
    camera: int = 48
    fusion: tuple[int, int, int] = (32, 64, 96)
    radar: int = 16
    blocks: Blocks = "full"
    fault_stem: FaultStem = "resnet18"

    def of(self, kind: str) -> int:
        """Return the width of a kind of sensor's features, which is 0 if the detector has no encoder for it."""
        return getattr(self, kind, 0)
