"""Fusing the sensors' weighted features into the head's map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.tasks.detection.layout import CLASSES, DEPTH_BINS, DEPTH_CUES, HEAT, RASTER_CHANNELS, Layout
from hyperdum_ros.tasks.detection.networks.blocks import Residual, UNetLevel, conv
from hyperdum_ros.tasks.detection.widths import Widths

DEPTH_GAIN = 6  # on a depth bin's probability, which is small
INITIAL_HEAT_LOGIT = -4.0  # nearly every cell is empty


class Lift(nn.Module):
    """Lifts camera features into the bird's-eye view.

    Each cell reads the feature on its ray: as it is, and times each depth cue's probability that its object is there.
    """

    CONTENT = 8  # channels that a cell reads, of which the last learns which way an object faces
    NAMED = 4  # the first of those, which learn the classes
    WIDTH = CONTENT + DEPTH_CUES * NAMED

    def __init__(self, inputs: int, layout: Layout) -> None:
        super().__init__()
        self.content = nn.Conv2d(inputs, self.CONTENT, 1, bias=False)  # no bias, so weight 0 is no camera
        self.depth = nn.Conv2d(inputs, DEPTH_CUES * DEPTH_BINS, 1, bias=False)
        self.depth_by_row = nn.Parameter(torch.zeros(DEPTH_CUES * DEPTH_BINS, layout.feature_size[0], 1))

    def depth_logits(self, features: Tensor) -> Tensor:
        """Return (cameras, h, w, DEPTH_CUES, DEPTH_BINS) logits."""
        logits = (self.depth(features) + self.depth_by_row).permute(0, 2, 3, 1)
        return logits.reshape(-1, int(features.shape[2]), int(features.shape[3]), DEPTH_CUES, DEPTH_BINS)

    def forward(self, features: Tensor, table: Tensor) -> Tensor:
        """Return (batch, WIDTH, H, W), from (cameras, channels, h, w) features and (batch, 3, H, W) lift tables."""
        content = self.content(features).permute(0, 2, 3, 1).reshape(-1, self.CONTENT)
        depth = self.depth_logits(features).softmax(-1).mul(DEPTH_GAIN).reshape(-1, 1)
        # A table's index 0, for a cell that no camera sees, reads a row of zeros.
        content = functional.pad(content, (0, 0, 1, 0))
        depth = functional.pad(depth, (0, 0, 1, 0))

        lifted = functional.embedding(table[:, 0], content)
        cues = [functional.embedding(table[:, 1 + index], depth) for index in range(DEPTH_CUES)]
        placed = [lifted[..., : self.NAMED] * cue for cue in cues]
        return torch.cat([lifted, *placed], 3).permute(0, 3, 1, 2)


class RadarFusion(nn.Conv2d):
    """Adds the radars' features to the lidars'. On a rig with no radar it is skipped, which equals adding zeros."""

    def __init__(self, radar_width: int, lidar_width: int) -> None:
        super().__init__(radar_width, lidar_width, 1, bias=False)

    def forward(self, lidar: Tensor, radar: Tensor) -> Tensor:  # type: ignore[override]
        return lidar + super().forward(radar)


class FusionHead(nn.Module):
    """Joins the lidar features, the lifted camera features and any earlier scans, and predicts the head's map."""

    def __init__(self, layout: Layout, widths: Widths) -> None:
        super().__init__()
        fine, middle, coarse = widths.fusion
        self.lift = Lift(widths.camera, layout)
        self._history_width = RASTER_CHANNELS if layout.history_s else 0
        inputs = widths.lidar + Lift.WIDTH + self._history_width
        if widths.blocks == "light":
            mix = conv(inputs, fine, 1)
            inner = [UNetLevel(middle, coarse, Residual(coarse)), conv(middle, middle)]
            last_width = fine
        else:
            mix = conv(inputs, fine)
            coarsest = UNetLevel(middle, coarse, Residual(coarse), conv(coarse, coarse))
            inner = [Residual(middle), coarsest, Residual(middle)]
            last_width = fine * 3 // 2
        self.layers = nn.Sequential(mix, UNetLevel(fine, middle, *inner), conv(fine, last_width))
        self.out = nn.Conv2d(last_width, CLASSES + len(layout.classes), 1)
        with torch.no_grad():
            self.out.weight *= 0.1
            bias = self.out.get_parameter("bias")
            bias.zero_()
            bias[HEAT] = INITIAL_HEAT_LOGIT

    def forward(self, lidar: Tensor, camera: Tensor, table: Tensor, history: Tensor | None = None) -> Tensor:
        return self.from_fused(self.fused(lidar, camera, table, history))

    def fused(self, lidar: Tensor, camera: Tensor, table: Tensor, history: Tensor | None = None) -> Tensor:
        """Return the first features in which the sensors are mixed. Without a `history`, there are no earlier scans."""
        mix, _, _ = self.layers
        parts = [lidar, self.lift(camera, table)]
        if self._history_width:
            no_history_shape = (lidar.shape[0], self._history_width, *lidar.shape[2:])
            parts.append(lidar.new_zeros(no_history_shape) if history is None else history)
        return mix(torch.cat(parts, 1))

    def from_fused(self, fused: Tensor) -> Tensor:
        """Return the head's map from those features."""
        _, unet, widen = self.layers
        return self.out(widen(unet(fused)))
