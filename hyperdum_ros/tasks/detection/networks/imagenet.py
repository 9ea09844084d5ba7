"""The first layers of two ImageNet networks, under timm's parameter names. They keep their weights and statistics."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Self

from torch import Tensor, nn
from torch.nn import functional

from hyperdum_ros.tasks.detection.networks.blocks import Residual

BATCH_NORM_EPSILON = 1e-5
HARDSWISH_FROM_WIDTH = 80  # MobileNet's narrower blocks use ReLU


class Pretrained(nn.Module):
    """A frozen part of a published network, which stays in evaluation mode."""

    SOURCE: str  # on the Hugging Face Hub
    FIRST_LAYER: str  # which reads the colours

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Load this part's weights from those of the whole network, as published."""
        state = {name: weights[name] for name in self.state_dict()}
        first_weight = f"{self.FIRST_LAYER}.weight"
        state[first_weight] = state[first_weight].flip(1)  # RGB to BGR
        self.load_state_dict(state)


class ResNetStem(Pretrained):
    """ResNet-18 up to the end of its first block, where noise and blur still show."""

    SOURCE = "timm/resnet18.a1_in1k"
    FIRST_LAYER = "conv1"
    WIDTH = 64

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, self.WIDTH, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(self.WIDTH)
        self.layer1 = nn.Sequential(Residual(self.WIDTH))
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        x = self.bn1(self.conv1(images)).relu_()
        x = functional.max_pool2d(x, 3, stride=2, padding=1)
        return self.layer1(x)


class SqueezeExcitation(nn.Module):
    """Weights each channel by the means of all channels."""

    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(width, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.conv_reduce(x.mean((2, 3), keepdim=True)).relu()
        return x * functional.hardsigmoid(self.conv_expand(squeezed))


class Bottleneck(nn.Sequential):
    """MobileNet's inverted residual block: it expands the channels, filters each, and projects them back."""

    def __init__(self, inputs: int, expanded: int, outputs: int, kernel: int, stride: int, squeezed: int) -> None:
        expand = nn.Conv2d(inputs, expanded, 1)
        depthwise = nn.Conv2d(expanded, expanded, kernel, stride, kernel // 2, groups=expanded)
        project = nn.Conv2d(expanded, outputs, 1)
        if expanded == inputs:  # the first block does not expand
            convolutions = {"conv_dw": depthwise, "conv_pw": project}
        else:
            convolutions = {"conv_pw": expand, "conv_dw": depthwise, "conv_pwl": project}

        activation = nn.Hardswish if outputs >= HARDSWISH_FROM_WIDTH else nn.ReLU
        layers = OrderedDict[str, nn.Module]()
        for number, (name, layer) in enumerate(convolutions.items(), start=1):
            layers[name] = layer
            if layer is not project:
                layers[f"act{number}"] = activation(inplace=True)
            if layer is depthwise and squeezed:
                layers["se"] = SqueezeExcitation(expanded, squeezed)
        super().__init__(layers)
        self._has_skip = stride == 1 and inputs == outputs

    def forward(self, input: Tensor) -> Tensor:
        output = super().forward(input)
        return input + output if self._has_skip else output


class MobileNet(Pretrained):
    """MobileNetV3-Large, as far as it keeps a 16th of the image's size. Folding its batch norms halves its time."""

    SOURCE = "timm/mobilenetv3_large_100.ra_in1k"
    FIRST_LAYER = "conv_stem"
    EARLY_WIDTH = 24  # channels at a quarter of the image's size
    FINE_WIDTH = 40  # at an 8th
    COARSE_WIDTH = 112  # and at a 16th
    EARLY_STAGES = 2
    FINE_STAGES = 3
    STAGES = (  # the arguments of each Bottleneck
        ((16, 16, 16, 3, 1, 0),),
        ((16, 64, 24, 3, 2, 0), (24, 72, 24, 3, 1, 0)),
        ((24, 72, 40, 5, 2, 24), (40, 120, 40, 5, 1, 32), (40, 120, 40, 5, 1, 32)),
        ((40, 240, 80, 3, 2, 0), (80, 200, 80, 3, 1, 0), (80, 184, 80, 3, 1, 0), (80, 184, 80, 3, 1, 0)),
        ((80, 480, 112, 3, 1, 120), (112, 672, 112, 3, 1, 168)),
    )

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem = nn.Conv2d(3, 16, 3, 2, 1)
        self.blocks = nn.Sequential()
        for stage in self.STAGES:
            blocks = [Bottleneck(*arguments) for arguments in stage]
            self.blocks.append(nn.Sequential(*blocks))
        self.requires_grad_(False).eval()

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Load the published weights, with each batch norm folded into the convolution before it."""
        folded = dict(weights)
        for path, parent in self.named_modules():
            if not isinstance(parent, MobileNet | Bottleneck):
                continue
            prefix = f"{path}." if path else ""
            convolutions = [name for name, layer in parent.named_children() if isinstance(layer, nn.Conv2d)]
            for number, name in enumerate(convolutions, start=1):
                folded |= _fold_batch_norm(weights, convolution=f"{prefix}{name}", norm=f"{prefix}bn{number}")
        super().adopt(folded)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features at a quarter, an 8th and a 16th of the images' size."""
        stem = functional.hardswish(self.conv_stem(images))
        early = self.blocks[: self.EARLY_STAGES](stem)
        fine = self.blocks[self.EARLY_STAGES : self.FINE_STAGES](early)
        coarse = self.blocks[self.FINE_STAGES :](fine)
        return early, fine, coarse


def _fold_batch_norm(weights: Mapping[str, Tensor], convolution: str, norm: str) -> dict[str, Tensor]:
    """Return the weight and bias with which the named convolution also does the work of the named batch norm."""
    weight, bias = nn.utils.fuse_conv_bn_weights(
        conv_w=weights[f"{convolution}.weight"],
        conv_b=None,
        bn_rm=weights[f"{norm}.running_mean"],
        bn_rv=weights[f"{norm}.running_var"],
        bn_eps=BATCH_NORM_EPSILON,
        bn_w=weights[f"{norm}.weight"],
        bn_b=weights[f"{norm}.bias"],
    )
    return {f"{convolution}.weight": weight, f"{convolution}.bias": bias}
