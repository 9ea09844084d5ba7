"""Frames as the messages that a vehicle's drivers would have sent."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.data.bag import Record
from hyperdum_ros.frame import Detection, Frame, Image, Labels
from hyperdum_ros.messages.basics import header, quaternion, xyz
from hyperdum_ros.messages.detections import detection_array
from hyperdum_ros.messages.names import sensor_names
from hyperdum_ros.messages.rasters import point_cloud
from hyperdum_ros.messages.typestore import make
from hyperdum_ros.rotations import rigid, to_quaternion
from hyperdum_ros.sensors.rig import TF_STATIC, info_topic


def mounts(frame: Frame, lidar_position: NDArray) -> Record:
    names, poses = (
        sensor_names([*frame.scans, *frame.images]),
        dict.fromkeys(frame.scans, rigid(np.eye(3), lidar_position)),
    )
    poses |= {topic: image.camera.pose for topic, image in frame.images.items() if image}
    edges = []
    for topic, pose in poses.items():
        rotation = quaternion(to_quaternion(pose[:3, :3]))
        transform = make("geometry_msgs/Transform", translation=xyz("Vector3", pose[:3, 3].tolist()), rotation=rotation)
        head = header(frame.stamp_ns, frame.frame_id)
        edges.append(
            make("geometry_msgs/TransformStamped", header=head, child_frame_id=names[topic], transform=transform)
        )
    return TF_STATIC, make("tf2_msgs/TFMessage", transforms=edges), frame.stamp_ns


def records(frame: Frame, labels: Labels, lidar_position: NDArray) -> Iterator[Record]:
    stamp, names = frame.stamp_ns, sensor_names([*frame.scans, *frame.images])
    for topic, image in frame.images.items():
        if image:
            head, jpeg = header(stamp, names[topic]), cv2.imencode(".jpg", image.pixels)[1].ravel()
            yield info_topic(topic), _camera_info(head, image), stamp
            yield (
                topic,
                make("sensor_msgs/CompressedImage", header=head, format="bgr8; jpeg compressed bgr8", data=jpeg),
                stamp,
            )
    for topic, scan in frame.scans.items():
        if scan is not None:
            yield topic, point_cloud(header(stamp, names[topic]), scan - lidar_position), stamp
    boxes = [
        Detection(tuple(b[:3]), tuple(b[3:6]), b[6], {name: 1.0}, (0, 0, 0), {})
        for name, b in zip(labels.names, labels.boxes.tolist(), strict=True)
    ]
    yield "/labels", detection_array(header(stamp, frame.frame_id), boxes), stamp


def _camera_info(head: Any, image: Image) -> Any:
    (width, height), k = image.camera.size, image.camera.matrix
    matrices = {"k": k.ravel(), "r": np.eye(3).ravel(), "p": np.c_[k, np.zeros(3)].ravel(), "d": np.zeros(5)}
    return make(
        "sensor_msgs/CameraInfo", header=head, width=width, height=height, distortion_model="plumb_bob", **matrices
    )
