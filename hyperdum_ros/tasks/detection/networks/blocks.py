"""Layers that the networks share."""

from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """Return a convolution, followed by a batch norm and a ReLU."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    """ResNet's basic block, under its usual parameter names so that ImageNet weights load."""

    def __init__(self, width: int, kernel: int = 3) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, kernel, padding=kernel // 2, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, kernel, padding=kernel // 2, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(x)).relu_()
        residual = self.bn2(self.conv2(hidden))
        return (x + residual).relu_()


class UNetLevel(nn.Module):
    """One level of a U-Net. It runs the `inner` layers at half the resolution, and adds their output to its input."""

    def __init__(self, width: int, inner_width: int, *inner: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv(width, inner_width, stride=2), *inner, conv(inner_width, width, 1), nn.Upsample(scale_factor=2)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)
