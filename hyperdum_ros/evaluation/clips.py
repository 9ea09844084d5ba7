"""A stretch of a drive as a short bag of its own."""

from pathlib import Path
from typing import Any

from hyperdum_ros.data.bag import Span
from hyperdum_ros.data.bag_writer import bag_writer
from hyperdum_ros.data.drives import open_bag
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.messages.basics import header
from hyperdum_ros.messages.typestore import make
from hyperdum_ros.sensors.rig import TF, TF_STATIC
from hyperdum_ros.settings import Settings


def cut_clip(path: Path, span: Span, settings: Settings, out: Path) -> None:
    """A ROS 2 bag of the rig's topics, which starts with all the calibration that held then."""
    with open_bag(path) as bag, bag_writer(out) as write:
        recording, mounts, infos = Recording(bag, settings, 1, span), dict[str, Any](), []
        for topic, message, _ in recording.calibration():
            if topic.endswith((TF, TF_STATIC)):
                mounts |= {edge.child_frame_id: (topic, edge) for edge in message.transforms}
            else:
                infos.append((topic, message))
        moving = {
            edge.child_frame_id
            for topic, message, _ in bag.messages(
                [t for t in recording.rig.transforms if t.endswith(TF)], None, *span.within(bag)
            )
            for edge in message.transforms
        }
        edges = [edge for child, (_, edge) in mounts.items() if child not in moving]
        for edge in edges:
            edge.header = header(recording.start_ns, edge.header.frame_id)
        if edges:  # as one message, since a player keeps only the last for a subscriber that comes late
            write(TF_STATIC, make("tf2_msgs/TFMessage", transforms=edges), recording.start_ns)
        for topic, message in infos:
            write(topic, message, recording.start_ns)
        sent = {(edge.child_frame_id, repr(edge.transform)) for edge in edges}
        for topic, message, time_ns in recording.records():
            if not (topic == TF_STATIC and {(e.child_frame_id, repr(e.transform)) for e in message.transforms} <= sent):
                write(topic, message, time_ns)
                sent = set() if topic == TF_STATIC else sent
