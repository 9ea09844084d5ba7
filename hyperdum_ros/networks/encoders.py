"""Each sensor's features, which the gates weight."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.detection.layout import HEAD_STRIDE, RASTER_CHANNELS
from hyperdum_ros.detection.raster import COUNT
from hyperdum_ros.networks.blocks import Detour, Residual, conv
from hyperdum_ros.networks.symptoms import CameraSymptoms


class LidarEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(conv(RASTER_CHANNELS, width, 4, HEAD_STRIDE), Residual(width))

    def forward(self, raster: Tensor) -> Tensor:
        """Features are zero where there are no points, so a dead lidar says nothing."""
        return self.layers(raster) * functional.max_pool2d(raster[:, COUNT : COUNT + 1], HEAD_STRIDE).ceil()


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
        self.symptoms = CameraSymptoms(ResNetStem.WIDTH, width)

    def forward(self, strips: Tensor) -> tuple[Tensor, Tensor]:
        """(cameras, height, width, 3) uint8 BGR to (cameras, channels, height / 8, width / 8), and the symptoms."""
        early = self.early(strips)
        return self.layers(early), self.symptoms(early)

    def early(self, strips: Tensor) -> Tensor:
        return self.stem((strips.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) * self.gain)
