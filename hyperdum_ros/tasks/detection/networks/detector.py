"""The detector's graphs. Gates go between the encoders and the head."""

from collections.abc import Mapping

from torch import Tensor, nn

from hyperdum_ros.sensors.kinds import CAMERA, LIDAR, RADAR
from hyperdum_ros.tasks.detection.layout import HISTORY, Layout
from hyperdum_ros.tasks.detection.networks.encoders import CameraEncoder, LidarEncoder, RadarEncoder
from hyperdum_ros.tasks.detection.networks.fault_features import RangeImageFaultFeatures
from hyperdum_ros.tasks.detection.networks.fusion import FusionHead, RadarFusion
from hyperdum_ros.tasks.detection.range_images import RANGE_IMAGE_CHANNELS
from hyperdum_ros.tasks.detection.widths import Widths


class Detector(nn.Module):
    """Our detector without its gates.

    Its children are a card's steps, and have their stored names, in which `symptoms` are the fault features. Its
    methods run them for training, on tensors by kind of sensor.
    """

    def __init__(self, layout: Layout, widths: Widths) -> None:
        super().__init__()
        self.lidar_encoder = LidarEncoder(widths.lidar, widths.blocks)
        self.camera_encoder = CameraEncoder(widths.camera, widths.fault_stem)
        self.head = FusionHead(layout, widths)
        self.lidar_symptoms = RangeImageFaultFeatures(RANGE_IMAGE_CHANNELS, widths.lidar)
        self.has_radar = bool(widths.radar)
        if self.has_radar:
            self.radar_encoder = RadarEncoder(widths.radar)
            self.radar_symptoms = RangeImageFaultFeatures(1, widths.radar)
            self.radar_fusion = RadarFusion(widths.radar, widths.lidar)

    def encode(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return each kind of sensor's features, from a batch of inputs by tensor name."""
        images = self.camera_encoder.normalised(batch[CAMERA.feature_input])
        camera_features = self.camera_encoder.features(images)
        features = {LIDAR.name: self.lidar_encoder(batch[LIDAR.feature_input]), CAMERA.name: camera_features}
        if self.has_radar:
            features[RADAR.name] = self.radar_encoder(batch[RADAR.feature_input])
        return features

    def fault_features(self, kind: str, seen: Tensor) -> Tensor:
        """Return one kind of sensor's fault features, from its cylindrical images or range images."""
        if kind != CAMERA.name:
            return self.get_submodule(f"{kind}_symptoms")(seen)
        encoder = self.camera_encoder
        return encoder.fault_features(encoder.normalised(seen))

    def cloud_features(self, features: Mapping[str, Tensor]) -> Tensor:
        """Return the lidars' and the radars' features as one map."""
        if self.has_radar:
            return self.radar_fusion(features[LIDAR.name], features[RADAR.name])
        return features[LIDAR.name]

    def fuse(self, features: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
        """Return the head's map, from each kind of sensor's features, and the batch's lift table and earlier scans."""
        return self.head(self.cloud_features(features), features[CAMERA.name], batch["table"], batch.get(HISTORY))

    def encoders(self, camera: bool = True) -> list[nn.Module]:
        """Return the trainable modules that `encode` runs, with or without the cameras'."""
        modules: list[nn.Module] = [self.lidar_encoder]
        if camera:
            modules += [self.camera_encoder.coarse, self.camera_encoder.fine]
        if self.has_radar:
            modules.append(self.radar_encoder)
        return modules

    def after_gates(self) -> list[nn.Module]:
        """Return the modules that read the gates' weighted features."""
        return [self.head, self.radar_fusion] if self.has_radar else [self.head]
