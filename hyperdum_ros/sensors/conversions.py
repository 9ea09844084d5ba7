"""Topics that hold a sensor's data in a form that must be converted first, and how."""

import re
from collections.abc import Mapping

PACKETS = re.compile(
    r"/(PacketMsg|\w*(Velodyne|Pandar|Robosense|rslidar)Scan|UdpFrame|\w*(lidar|Nebula)Packets?)$", re.I
)
VIDEO = re.compile(r"(FFMPEGPacket|CompressedVideo|theora_image_transport/.*|H26[45]\w*)$")
VIDEO_FORMAT = re.compile(r"h\.?26[45]|hevc|av1|vp[89]", re.IGNORECASE)
DRIVERS = {  # by the package of the packets
    "velodyne": "velodyne_pointcloud's velodyne_transform_node",
    "ouster": "ouster_ros's replay.launch.xml",
    "hesai": "hesai_ros_driver, with source_type 3",
    "rslidar": "rslidar_sdk, with msg_source 2",
    "pandar": "nebula_ros, with launch_hw:=false",
    "nebula": "nebula_ros, with launch_hw:=false",
}
DECODE_VIDEO = (
    "Play the bag through a decoder, such as `ros2 run image_transport republish` with its transport's plug-in, and "
    "record the Image topic with its camera_info"
)


def conversion_hints(types: Mapping[str, str], no_lidar: bool, no_camera: bool) -> list[str]:
    hints = []
    if no_lidar and (
        topics := [t for t, kind in types.items() if PACKETS.search(kind) and "imu" not in re.split("[/_]", t)]
    ):
        driver = next((name for key, name in DRIVERS.items() if types[topics[0]].startswith(key)), "the lidar's driver")
        hints.append(
            f"{', '.join(topics)} holds raw lidar packets. Play the bag through {driver}, and record the PointCloud2 "
            "topic with /tf_static"
        )
    if no_camera and (topics := [topic for topic, kind in types.items() if VIDEO.search(kind)]):
        hints.append(f"{', '.join(topics)} holds video. {DECODE_VIDEO}")
    if (no_lidar and no_camera) and (topics := [topic for topic, kind in types.items() if kind.startswith("foxglove")]):
        hints.append(f"{', '.join(topics[:5])} has Foxglove's own types. Convert them to sensor_msgs")
    return hints
