"""The first stage: train the detector alone, with no gates and no faults."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from hyperdum_ros.learning.training.crops import Crops
from hyperdum_ros.learning.training.loop import Stage
from hyperdum_ros.learning.training.losses import DetectionLosses, camera_loss
from hyperdum_ros.tasks.detection.networks.detector import Detector


def load_imagenet(detector: Detector) -> None:
    """Give the camera encoder its pretrained layers, from the Hugging Face Hub."""
    for part in detector.camera_encoder.pretrained_parts():
        path = hf_hub_download(part.SOURCE, "model.safetensors")
        part.adopt(load_file(path))


def train_detector(
    detector: Detector, crops: Crops, stage: Stage, detection_losses: DetectionLosses, train_camera: bool
) -> None:
    """Train the encoders and the head. Without `train_camera`, the camera's encoder stays as it is."""
    lift = detector.head.lift
    device = detector.head.out.weight.device
    class_count = len(crops.layout.classes) + 2  # with the background, and objects of no class
    auxiliary_classifier = nn.Conv2d(lift.NAMED, class_count, 1).to(device)

    def auxiliary_loss(camera_features: Tensor, targets: Tensor) -> Tensor:
        content = lift.content(camera_features)
        away_logits = content[:, -1]
        class_logits = auxiliary_classifier(content[:, : lift.NAMED])
        depth_logits = lift.depth_logits(camera_features)
        return camera_loss(depth_logits.float(), away_logits.float(), class_logits.float(), targets)

    def losses(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        features = detector.encode(batch)
        camera_term = auxiliary_loss(features["camera"], batch["camera_targets"])
        output = detector.fuse(features, batch).float()
        return detection_losses(output, batch) | {"camera": camera_term}

    detector.eval()
    trained = nn.ModuleList([*detector.encoders(train_camera), *detector.after_gates(), auxiliary_classifier])
    stage.run(trained.train(), losses, draw=crops.batch)
