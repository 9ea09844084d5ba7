"""The camera's first layers without ImageNet."""

import torch

from hyperdum_ros.learning.training.examples import simulated_examples
from hyperdum_ros.learning.training.random_start import standardise_random_layers
from hyperdum_ros.tasks.detection.layout import Layout
from hyperdum_ros.tasks.detection.networks.encoders import CameraEncoder


def test_the_image_reaches_the_last_random_layer():
    examples = list(simulated_examples(2, Layout()))
    torch.manual_seed(0)
    encoder = CameraEncoder(width=12, fault_stem="shared")
    images = encoder.normalised(torch.from_numpy(examples[0].cameras[0].pixels[None]))

    def change_when_mirrored():
        *_, coarse = encoder.backbone(images)
        *_, mirrored = encoder.backbone(images.flip(3))
        return (coarse - mirrored).std()

    assert change_when_mirrored() < 0.01
    standardise_random_layers(encoder, examples)
    assert 0.3 < change_when_mirrored() < 5
