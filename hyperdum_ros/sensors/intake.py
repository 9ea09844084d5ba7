"""Messages in, frames out: the one way in for the node and for the replay."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.frame import Frame, Image
from hyperdum_ros.sensors.cameras import decode_camera
from hyperdum_ros.sensors.clouds import decode_cloud
from hyperdum_ros.sensors.images import decode_image
from hyperdum_ros.sensors.rig import TF_STATIC, Rig, is_rectified
from hyperdum_ros.sensors.sync import Moment, Synchroniser
from hyperdum_ros.sensors.transforms import TransformTree

OnError = Callable[[str, InputError], None]


class Intake:
    """`push` is cheap and `decode` is not, so they may run on different threads.

    A message that cannot be used goes to `on_error` with its topic, and that sensor is missing from the frame.
    """

    def __init__(self, rig: Rig, base_frame: str, min_image_width: int, on_error: OnError) -> None:
        self.rig, self.base_frame = rig, base_frame.lstrip("/")
        self.sync = Synchroniser(rig.sensors)
        self._min_image_width, self._on_error = min_image_width, on_error
        self._transforms = TransformTree()
        self._infos: dict[str, Any] = {}

    def push(self, topic: str, message: Any, now_ns: int) -> list[Moment]:
        if topic in self.rig.sensors:
            return self.sync.push(topic, message, now_ns)
        if topic == TF_STATIC:
            self._transforms.add(message)
        else:
            self._infos[topic] = message
        return []

    def decode(self, moment: Moment) -> Frame:
        def attempt(decoder: Callable[[str, Any], Any], topic: str) -> Any:
            try:
                return decoder(topic, moment.messages[topic]) if topic in moment.messages else None
            except InputError as error:
                self._on_error(topic, error)
                return None

        scans = {topic: attempt(self._scan, topic) for topic in self.rig.lidars}
        images = {topic: attempt(self._image, topic) for topic in self.rig.cameras}
        return Frame(moment.stamp_ns, self.base_frame, scans, images)

    def _scan(self, topic: str, message: Any) -> NDArray:
        points = decode_cloud(message, self._transforms.lookup(self.base_frame, message.header.frame_id))
        if not len(points):
            raise InputError("the cloud has no returns")
        return points

    def _image(self, topic: str, message: Any) -> Image:
        info = self._infos.get(self.rig.cameras[topic])
        if info is None:
            raise InputError(f"no CameraInfo has come on {self.rig.cameras[topic]}")
        pose = self._transforms.lookup(self.base_frame, info.header.frame_id or message.header.frame_id)
        camera = decode_camera(info, pose, is_rectified(topic))
        pixels = decode_image(message, self._min_image_width)
        return Image(pixels, camera.resized(pixels.shape[1], pixels.shape[0]))
