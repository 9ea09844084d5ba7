"""Each sensor's features, which the gates read and weight."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.detection.layout import HEAD_STRIDE, RASTER_CHANNELS
from hyperdum_ros.detection.raster import COUNT
from hyperdum_ros.networks.blocks import Detour, Residual, conv


class LidarEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(RASTER_CHANNELS, width, 4, HEAD_STRIDE), Residual(width))

    def forward(self, raster: Tensor) -> tuple[Tensor, Tensor]:
        """Features, and the cells that hold points. Features are zero elsewhere, so a dead lidar says nothing."""
        support = functional.max_pool2d(raster[:, COUNT : COUNT + 1], HEAD_STRIDE).ceil()
        return self.layers(raster) * support, support


class ResNetStem(nn.Module):
    """ResNet-18 up to the end of its first block. It keeps its ImageNet weights and statistics."""

    WIDTH = 64

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, self.WIDTH, 7, 2, 3, bias=False), nn.BatchNorm2d(self.WIDTH)
        self.layer1 = nn.Sequential(Residual(self.WIDTH))
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "ResNetStem":
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.layer1(functional.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1))


class CameraEncoder(nn.Module):
    mean: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor([0.406, 0.456, 0.485]).view(3, 1, 1))  # ImageNet's, as BGR
        self.register_buffer("gain", 1 / (255 * torch.tensor([0.225, 0.224, 0.229]).view(3, 1, 1)))
        self.stem = ResNetStem()
        self.layers = nn.Sequential(
            conv(ResNetStem.WIDTH, width, stride=2), Detour(width, 64, Residual(64)), conv(width, width)
        )

    def forward(self, strips: Tensor) -> Tensor:
        """(cameras, height, width, 3) uint8 BGR to (cameras, channels, height / 8, width / 8)."""
        return self.layers(self.stem((strips.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) * self.gain))
