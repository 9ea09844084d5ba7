"""The detector's graphs. Gates go between the encoders and the head."""

from torch import nn

from hyperdum_ros.detection.layout import Layout
from hyperdum_ros.detection.sizes import Widths
from hyperdum_ros.networks.encoders import CameraEncoder, LidarEncoder
from hyperdum_ros.networks.fusion import FusionHead
from hyperdum_ros.networks.symptoms import LidarSymptoms


class Detector(nn.Module):
    def __init__(self, layout: Layout, widths: Widths) -> None:
        super().__init__()
        self.lidar_encoder = LidarEncoder(widths.lidar)
        self.camera_encoder = CameraEncoder(widths.camera)
        self.head = FusionHead(widths.lidar, widths.camera, widths.fusion, layout)
        self.lidar_symptoms = LidarSymptoms(widths.lidar)
