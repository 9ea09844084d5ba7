"""Random first layers for the camera, for a model that must owe nothing to ImageNet."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hyperdum_ros.learning.training.examples import Example, evenly_spaced
from hyperdum_ros.tasks.detection.networks.encoders import CameraEncoder

SAMPLE_IMAGES = 16
MIN_DEVIATION = 1e-6


def standardise_random_layers(encoder: CameraEncoder, examples: Sequence[Example]) -> None:
    """Scale each frozen convolution in turn, so that its output has a variance of 1 on some of the examples' images.

    As PyTorch initialises them, the image would fade to nothing in the MobileNet, which has no batch norms.
    """
    with_cameras = evenly_spaced([example for example in examples if example.cameras], SAMPLE_IMAGES)
    pixels = torch.from_numpy(np.stack([example.cameras[0].pixels for example in with_cameras]))
    images = encoder.normalised(pixels)
    for part in encoder.pretrained_parts():
        convolutions = [layer for layer in part.modules() if isinstance(layer, nn.Conv2d)]
        hooks = [layer.register_forward_hook(_standardise) for layer in convolutions]
        with torch.no_grad():
            part(images)
        for hook in hooks:
            hook.remove()


def _standardise(layer: nn.Conv2d, _inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """Change a convolution so that this output would be standardised, and return the output that it then gives."""
    if layer.bias is not None:
        means = output.mean((0, 2, 3))
        layer.bias.sub_(means)
        output = output - means[:, None, None]
    deviation = output.std().clamp(min=MIN_DEVIATION)
    for parameter in layer.parameters():
        parameter.div_(deviation)
    return output / deviation
