"""The first stage: the detector alone, with no gates and no faults."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from numpy.random import Generator
from safetensors.torch import load_file
from torch import Tensor, nn

from hyperdum_ros.learning.crops import Crops
from hyperdum_ros.learning.loop import optimise
from hyperdum_ros.learning.losses import camera_loss, detection_losses
from hyperdum_ros.networks.detector import Detector

IMAGENET_MODEL = "timm/resnet18.a1_in1k"


def load_imagenet(detector: Detector) -> None:
    stem, weights = detector.camera_encoder.stem, load_file(hf_hub_download(IMAGENET_MODEL, "model.safetensors"))
    weights["conv1.weight"] = weights["conv1.weight"].flip(1)  # RGB to BGR
    stem.load_state_dict({name: weights[name] for name in stem.state_dict()})


def train_detector(detector: Detector, crops: Crops, steps: int, checkpoint: Path) -> None:
    encoder, lift, device = detector.camera_encoder, detector.head.lift, detector.head.out.weight.device
    namer = nn.Conv2d(lift.depth.in_channels, len(crops.layout.classes) + 1, 1).to(device)

    def losses(rng: Generator) -> dict[str, Tensor]:
        batch = crops.batch(rng, device)
        camera = encoder.layers(encoder.early(batch["strips"]))
        output = detector.head(detector.lidar_encoder(batch["raster"]), camera, batch["table"])
        taught = camera_loss(lift.depth_logits(camera), namer(camera), batch["camera_targets"])
        return detection_losses(output, batch) | {"camera": taught}

    optimise(
        nn.ModuleList([detector.lidar_encoder, encoder.layers, detector.head, namer]).train(),
        losses,
        steps,
        4e-3,
        checkpoint,
    )
