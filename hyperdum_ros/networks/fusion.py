"""From the weighted features to the head's map."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.detection.layout import CLASSES, DEPTH_BINS, HEAT, Layout
from hyperdum_ros.networks.blocks import Detour, Residual, conv


class Lift(nn.Module):
    """Each cell reads the feature on its ray twice: as it is, and times the chance that the ray ends there."""

    WIDTH = 16

    def __init__(self, inputs: int, layout: Layout) -> None:
        super().__init__()
        self.content = nn.Conv2d(inputs, self.WIDTH // 2, 1, bias=False)  # no bias, so weight 0 is no camera
        self.depth = nn.Conv2d(inputs, DEPTH_BINS, 1, bias=False)
        self.depth_by_row = nn.Parameter(torch.zeros(DEPTH_BINS, layout.feature_size[0], 1))

    def depth_logits(self, features: Tensor) -> Tensor:
        return self.depth(features) + self.depth_by_row

    def forward(self, features: Tensor, table: Tensor) -> Tensor:
        """(cameras, channels, h, w) features and (batch, 2, H, W) lift tables to (batch, WIDTH, H, W)."""
        content = self.content(features).permute(0, 2, 3, 1).reshape(-1, self.WIDTH // 2)
        depth = self.depth_logits(features).permute(0, 2, 3, 1).softmax(-1).mul(4).reshape(-1, 1)
        seen, ends_here = (
            functional.embedding(table[:, i], functional.pad(rows, (0, 0, 1, 0))).permute(0, 3, 1, 2)
            for i, rows in enumerate((content, depth))
        )
        return torch.cat([seen, seen * ends_here], 1)


class FusionHead(nn.Module):
    def __init__(self, lidar_width: int, camera_width: int, widths: tuple[int, int, int], layout: Layout) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.lift = Lift(camera_width, layout)
        far = Detour(middle, coarse, Residual(coarse), conv(coarse, coarse))
        self.layers = nn.Sequential(
            conv(lidar_width + Lift.WIDTH, fine),
            Detour(fine, middle, Residual(middle), far, Residual(middle)),
            conv(fine, fine * 3 // 2),
        )
        self.out = nn.Conv2d(fine * 3 // 2, CLASSES + len(layout.classes), 1)
        with torch.no_grad():
            self.out.weight *= 0.1
            self.out.get_parameter("bias").zero_()[HEAT] = -4.0  # nearly every cell is empty

    def forward(self, lidar: Tensor, camera: Tensor, table: Tensor) -> Tensor:
        return self.out(self.layers(torch.cat([lidar, self.lift(camera, table)], 1)))
