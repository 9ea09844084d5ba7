"""Each sensor's features, which the gates weight."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.tasks.detection.layout import HEAD_STRIDE, RASTER_CHANNELS
from hyperdum_ros.tasks.detection.networks.blocks import Residual, conv
from hyperdum_ros.tasks.detection.networks.fault_features import CameraFaultFeatures, SharedStemFaultFeatures
from hyperdum_ros.tasks.detection.networks.imagenet import MobileNet, Pretrained, ResNetStem
from hyperdum_ros.tasks.detection.raster import COUNT
from hyperdum_ros.tasks.detection.widths import Blocks, FaultStem

IMAGENET_MEAN_BGR = (0.406, 0.456, 0.485)
IMAGENET_DEVIATION_BGR = (0.225, 0.224, 0.229)


class LidarEncoder(nn.Module):
    """Encodes the lidars' raster into features at the head's cells."""

    def __init__(self, width: int, blocks: Blocks) -> None:
        super().__init__()
        block = Residual(width, kernel=1 if blocks == "light" else 3)
        self.layers = nn.Sequential(conv(RASTER_CHANNELS, width, 4, HEAD_STRIDE), block)

    def forward(self, raster: Tensor) -> Tensor:
        """Return features that are zero where there are no points, so that a dead lidar says nothing."""
        features = self.layers(raster)
        has_points = functional.max_pool2d(raster[:, COUNT : COUNT + 1], HEAD_STRIDE).ceil()
        return features * has_points


class RadarEncoder(nn.Sequential):
    """Encodes a raster at the head's cells. It has no bias, so its features are zero where there are no targets."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(RASTER_CHANNELS, width, 3, padding=1, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.ReLU(inplace=True),
        )


class CameraEncoder(nn.Module):
    """Encodes cylindrical images into features by a MobileNet, and into fault features."""

    mean: Tensor
    gain: Tensor
    symptoms: nn.Module

    def __init__(self, width: int, fault_stem: FaultStem) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN_BGR).view(3, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(IMAGENET_DEVIATION_BGR).view(3, 1, 1)))
        self.stem = ResNetStem() if fault_stem == "resnet18" else None
        self.symptoms = CameraFaultFeatures(ResNetStem.WIDTH, width) if self.stem else SharedStemFaultFeatures(width)
        self.backbone = MobileNet()
        wider = width * 4 // 3
        self.coarse = nn.Sequential(
            conv(MobileNet.COARSE_WIDTH, wider, 1), Residual(wider), conv(wider, width, 1), nn.Upsample(scale_factor=2)
        )
        self.fine = nn.Sequential(conv(MobileNet.FINE_WIDTH + width, width, 1), Residual(width))

    def forward(self, cylindrical_images: Tensor) -> tuple[Tensor, Tensor]:
        """Return (cameras, channels, H / 8, W / 8) features, and fault features, of (cameras, H, W, 3) uint8 BGR."""
        images = self.normalised(cylindrical_images)
        early, fine, coarse = self.backbone(images)
        fault_features = self.symptoms(self.stem(images)) if self.stem else self.symptoms(images, early, coarse)
        return self._features_of(fine, coarse), fault_features

    def pretrained_parts(self) -> list[Pretrained]:
        """Return the frozen first layers."""
        return [part for part in self.children() if isinstance(part, Pretrained)]

    def normalised(self, cylindrical_images: Tensor) -> Tensor:
        """Return the images as (cameras, 3, H, W), standardised as ImageNet's were."""
        return (cylindrical_images.to(self.mean.dtype).permute(0, 3, 1, 2) - self.mean) * self.gain

    def features(self, images: Tensor) -> Tensor:
        """Return the features of normalised images."""
        _, fine, coarse = self.backbone(images)
        return self._features_of(fine, coarse)

    def fault_features(self, images: Tensor) -> Tensor:
        """Return the fault features of normalised images."""
        if self.stem:
            return self.symptoms(self.stem(images))
        early, _, coarse = self.backbone(images)
        return self.symptoms(images, early, coarse)

    def _features_of(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.fine(torch.cat([fine, self.coarse(coarse)], 1))
