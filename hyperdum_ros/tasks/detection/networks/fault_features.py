"""Small branches that show a sensor's condition to its gate.

The detector's own features will not do: it learns to overlook mud and noise, and its features change with the scene.
"""

import torch
from torch import Tensor, nn

from hyperdum_ros.tasks.detection.layout import CYLINDRICAL_PATCH
from hyperdum_ros.tasks.detection.networks.blocks import Residual, conv
from hyperdum_ros.tasks.detection.networks.imagenet import MobileNet
from hyperdum_ros.tasks.detection.range_images import ROWS

WIDTH = 48
CAMERA_STRIDE = 16  # pixels of a cylindrical image to one feature, before features are pooled into patches
RANGE_IMAGE_STRIDE = 8  # cells of a range image to one feature, which leaves a column for each sector


class GlobalContext(nn.Module):
    """Adds a summary of the whole map to each position: a dark corner is a shadow by day, and nothing at night."""

    def __init__(self, fault_features: int) -> None:
        super().__init__()
        self.whole = nn.Conv2d(2 * WIDTH, WIDTH, 1)
        self.layers = nn.Sequential(conv(WIDTH, WIDTH, 1), conv(WIDTH, fault_features, 1))

    def forward(self, x: Tensor) -> Tensor:
        summary = torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], 1)
        return self.layers(x + self.whole(summary))


class CameraFaultFeatures(nn.Sequential):
    """Turns the ImageNet stem's output into one vector for each patch."""

    def __init__(self, inputs: int, fault_features: int) -> None:
        patch_height, patch_width = CYLINDRICAL_PATCH
        super().__init__(
            conv(inputs, 32, kernel=2, stride=2),
            conv(32, WIDTH, stride=2),
            conv(WIDTH, WIDTH),
            GlobalContext(fault_features),
            nn.AvgPool2d((patch_height // CAMERA_STRIDE, patch_width // CAMERA_STRIDE)),
        )


class SharedStemFaultFeatures(nn.Module):
    """Makes a vector for each patch from what the MobileNet has computed anyway, and a thin look at the pixels.

    Noise and blur show in the pixels and the early features, and drops and glare in the coarse ones.
    """

    PIXEL_WIDTH = 16

    def __init__(self, fault_features: int) -> None:
        super().__init__()
        patch_height, patch_width = CYLINDRICAL_PATCH
        self.pixels = nn.Sequential(conv(3, self.PIXEL_WIDTH, 4, 2), conv(self.PIXEL_WIDTH, self.PIXEL_WIDTH, 2, 2))
        self.texture = nn.Sequential(
            conv(self.PIXEL_WIDTH + MobileNet.EARLY_WIDTH, 32, kernel=2, stride=2), conv(32, WIDTH, stride=2)
        )
        self.content = conv(MobileNet.COARSE_WIDTH, WIDTH, 1)
        self.patches = nn.Sequential(
            Residual(WIDTH),
            GlobalContext(fault_features),
            nn.AvgPool2d((patch_height // CAMERA_STRIDE, patch_width // CAMERA_STRIDE)),
        )

    def forward(self, images: Tensor, early: Tensor, coarse: Tensor) -> Tensor:
        texture = self.texture(torch.cat([self.pixels(images), early], 1))
        return self.patches(texture + self.content(coarse))


class RangeImageFaultFeatures(nn.Module):
    """Turns (sensors, inputs, ROWS, COLUMNS) range images into (sensors, fault_features, 1, SECTORS)."""

    REACH = 5  # sectors to each side

    def __init__(self, inputs: int, fault_features: int) -> None:
        super().__init__()
        self.local = nn.Sequential(conv(inputs, 16, 4, 2), conv(16, 24, 4, 2), conv(24, 32, 4, 2))
        self.column = nn.Conv2d(32, WIDTH, (ROWS // RANGE_IMAGE_STRIDE, 1))
        self.around = nn.Conv2d(WIDTH, WIDTH, (1, 2 * self.REACH + 1))
        self.in_context = GlobalContext(fault_features)

    def forward(self, range_images: Tensor) -> Tensor:
        sectors = self.column(self.local(range_images)).relu()
        wrapped = torch.cat([sectors[..., -self.REACH :], sectors, sectors[..., : self.REACH]], 3)
        return self.in_context(sectors + self.around(wrapped).relu())
