"""The pipeline's input (`Frame`) and output (`Result`), and the records that they are made of.

Lengths are in metres and angles in radians. A 4 x 4 matrix named `a_from_b` takes points from frame b to frame a.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.errors import InputError
from hyperdum_ros.rotations import compose_quaternions, to_quaternion, yaw_of, yaw_quaternion
from hyperdum_ros.scene_types import Scene

UNKNOWN = "unknown"  # the class of an object that fits no other
DIGITS = 5  # the decimal places to which a result's numbers are rounded in files
DEGRADED_ABOVE = 0.5  # the uncertainty above which a frame counts towards the state "degraded"
ASSUMED_ORIGIN = np.array([0, 0, 1.8])  # of a lidar whose mount is not known: near enough for any car
INSIDE_90 = -2 * np.log(0.1)  # the squared Mahalanobis distance that holds 90% of a 2-D Gaussian
NEVER_COUNTS = 3  # the level of a box that a benchmark ignores; levels 0 to 2 are the easiest difficulty that counts it
NO_POINTS = np.zeros((0, 3), np.float32)
MAX_UPRIGHT_TILT = 5e-10  # x² + y² of a quaternion that is a pure yaw but for rounding

type State = Literal["ok", "degraded", "missing"]
type Fault = Literal[
    "blocked", "short_range", "precipitation", "lost_beams", "noisy", "blurred", "dark", "overexposed",
    "misaligned", "timing", "frozen", "implausible", "unfamiliar",
]  # fmt: skip


class Finding(NamedTuple):
    """A fault of one sensor that a check has found."""

    fault: Fault | None  # None for a sensor that is only absent
    cause: str  # what a technician should know
    uncertainty: float = DEGRADED_ABOVE  # the sensor's is at least this
    blinds: bool = False  # whether its data is of no use, so that it is masked
    trusted_m: tuple[float, ...] | None = None  # how far a lidar's beams show free space, in 72 sectors from -180°


@dataclass(frozen=True)
class Camera:
    """A camera's calibration. It is hashable, so that lookup tables made from it can be cached.

    Args:
        size: The image's width and height, in pixels.
        intrinsics: fx, fy, cx and cy, in pixels. Pixel centres lie on whole numbers.
        base_from_camera: The 4 x 4 pose of the optical frame (z ahead, x right, y down), as 16 numbers by rows.
        distortion: OpenCV's distortion coefficients. Empty for an undistorted image.
        fisheye: Whether those are the four coefficients of the equidistant model.

    Example:
        looking_ahead = (0, 0, 1, 1.5, -1, 0, 0, 0, 0, -1, 0, 1.6, 0, 0, 0, 1)  # at x = 1.5 m and z = 1.6 m
        camera = Camera(size=(768, 288), intrinsics=(480, 480, 383.5, 143.5), base_from_camera=looking_ahead)
        pixels = camera.project(np.array([[10.0, 0.0, 1.6]]))
    """

    size: tuple[int, int]
    intrinsics: tuple[float, float, float, float]
    base_from_camera: tuple[float, ...]
    distortion: tuple[float, ...] = ()
    fisheye: bool = False

    @property
    def pose(self) -> NDArray:
        """`base_from_camera` as a 4 x 4 array."""
        return np.reshape(self.base_from_camera, (4, 4))

    @property
    def matrix(self) -> NDArray:
        """The 3 x 3 intrinsic matrix, K."""
        fx, fy, cx, cy = self.intrinsics
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])

    def resized(self, width: int, height: int) -> Self:
        """Return the calibration of the same image, resized to that width and height."""
        fx, fy, cx, cy = self.intrinsics
        scale_x = width / self.size[0]
        scale_y = height / self.size[1]
        # The image scales about its corner, which is half a pixel from the first pixel's centre.
        intrinsics = (fx * scale_x, fy * scale_y, (cx + 0.5) * scale_x - 0.5, (cy + 0.5) * scale_y - 0.5)
        return replace(self, size=(width, height), intrinsics=intrinsics)

    def moved(self, matrix: NDArray) -> Self:
        """Return the calibration in another base frame, given the 4 x 4 matrix into that frame."""
        pose = matrix @ self.pose
        return replace(self, base_from_camera=tuple(pose.ravel().tolist()))

    def project(self, points: NDArray) -> NDArray:
        """Project (N, 3) points in the base frame, which must be in front of the camera, to (N, 2) pixels."""
        pose = self.pose
        in_camera = (points - pose[:3, 3]) @ pose[:3, :3]
        lens = cv2.fisheye if self.fisheye else cv2
        zero = np.zeros(3)  # as rotation and translation, since the points are in the camera's frame already
        pixels, _ = lens.projectPoints(in_camera[:, None], zero, zero, self.matrix, np.array(self.distortion))
        return pixels[:, 0]

    def rays(self, pixels: NDArray) -> NDArray:
        """Return the (N, 3) directions of (N, 2) pixels in the base frame. They are not of unit length."""
        lens = cv2.fisheye if self.fisheye else cv2
        undistorted = lens.undistortPoints(pixels[:, None].astype(float), self.matrix, np.array(self.distortion))[:, 0]
        in_camera = np.c_[undistorted, np.ones(len(undistorted))]
        return in_camera @ self.pose[:3, :3].T


@dataclass(frozen=True)
class Image:
    """One camera's image, with its calibration.

    Args:
        pixels: (height, width, 3) uint8, in BGR order.
        calibration: The camera as it is mounted, at the size of `pixels`. None for a segmenter's images.
        motion: The 4 x 4 matrix from the base frame at the image's stamp to the base frame at the frame's stamp.

    Example:
        image = Image(cv2.imread("front.jpg"), calibration=camera)
    """

    pixels: NDArray
    calibration: Camera | None
    motion: NDArray = field(default_factory=lambda: np.eye(4))

    @property
    def camera(self) -> Camera:
        """The calibration, for code that cannot work without one. It raises InputError if there is none."""
        if self.calibration is None:
            raise InputError("The image has no calibration.")
        return self.calibration

    @property
    def size(self) -> tuple[int, int]:
        """The width and height, in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def moved(self, matrix: NDArray) -> Self:
        """Return the image in another base frame, given the 4 x 4 matrix into that frame."""
        calibration = None if self.calibration is None else self.calibration.moved(matrix)
        motion = matrix @ self.motion @ np.linalg.inv(matrix)
        return replace(self, calibration=calibration, motion=motion)


type SensorData = NDArray | Image | None


@dataclass(frozen=True)
class Frame:
    """The sensors' data at one stamp, which is the input of `Pipeline.process`.

    Every sensor of the rig is a key, by its topic, and one that gave nothing holds None. Points, origins and cameras
    are in the ground frame, which is level and has the road at z = 0. That is `frame_id` itself, unless
    `ground_from_frame` is set.

    Args:
        stamp_ns: The time of the data.
        frame_id: The coordinate frame in which detections are reported.
        scans: Each lidar's points, as (N, 3) finite float32.
        images: Each camera's image.
        radars: Each radar's targets, as (N, 3) finite float32.
        pose: The 4 x 4 pose of `frame_id` in the odometry frame. None without odometry.
        ground_from_frame: The 4 x 4 matrix from `frame_id` to the ground frame. None if they are the same.
        origins: The (3,) position of each lidar and radar whose mount is known.
        intensities: The (N,) intensities of each scan's points, for a model that reads them.
        problems: What is known to be wrong with a sensor, by topic. If it gave data, it is then `degraded`. A name
            that is not among the sensors is reported as one more that is `missing`.

    Example:
        frame = Frame(stamp_ns, "base_link", scans={"/lidar/points": points}, images={"/camera/image_raw": image})
        result = Pipeline().process(frame)
    """

    stamp_ns: int
    frame_id: str
    scans: dict[str, NDArray | None] = field(metadata={"kind": "lidar"})
    images: dict[str, Image | None] = field(metadata={"kind": "camera"})
    _: KW_ONLY
    radars: dict[str, NDArray | None] = field(default_factory=dict, metadata={"kind": "radar"})
    pose: NDArray | None = None
    ground_from_frame: NDArray | None = None
    origins: dict[str, NDArray] = field(default_factory=dict)
    intensities: dict[str, NDArray] = field(default_factory=dict)
    problems: dict[str, Finding] = field(default_factory=dict)

    @classmethod
    def empty(cls, stamp_ns: int, frame_id: str, topics_by_kind: Mapping[str, Collection[str]]) -> Self:
        """Return a frame of those sensors, in which all are missing."""
        missing: dict[str, Any] = {}
        for kind, name in _FIELD_BY_KIND.items():
            missing[name] = dict.fromkeys(topics_by_kind.get(kind, ()))
        return cls(stamp_ns, frame_id, **missing)

    @property
    def kinds(self) -> dict[str, Mapping[str, SensorData]]:
        """The sensors' data by kind of sensor, and then by topic."""
        return {kind: getattr(self, name) for kind, name in _FIELD_BY_KIND.items()}

    @property
    def sensors(self) -> dict[str, SensorData]:
        """Every sensor's data, by topic."""
        sensors: dict[str, SensorData] = {}
        for name in _FIELD_BY_KIND.values():
            sensors.update(getattr(self, name))
        return sensors

    @property
    def clouds(self) -> dict[str, NDArray]:
        """The (N, 3) points of every lidar and radar that is not missing, by topic."""
        return {topic: data for topic, data in self.sensors.items() if isinstance(data, np.ndarray)}

    @property
    def points(self) -> NDArray:
        """All lidars' scans as one (N, 3) array."""
        return self.merged("lidar")

    @property
    def has_scan(self) -> bool:
        return any(scan is not None for scan in self.scans.values())

    @property
    def usable(self) -> bool:
        """Whether a camera or a lidar gave data. Radars alone are not enough to say that the road is clear."""
        return any(self.images.values()) or self.has_scan

    @property
    def is_empty(self) -> bool:
        return all(data is None for data in self.sensors.values())

    @property
    def frame_from_ground(self) -> NDArray:
        """The 4 x 4 matrix from the ground frame to `frame_id`."""
        return np.eye(4) if self.ground_from_frame is None else np.linalg.inv(self.ground_from_frame)

    @property
    def ground_pose(self) -> NDArray | None:
        """The 4 x 4 pose of the ground frame in the odometry frame. None without odometry."""
        if self.pose is None or self.ground_from_frame is None:
            return self.pose
        return self.pose @ self.frame_from_ground

    def origin(self, topic: str) -> NDArray:
        """Return the (3,) position of a lidar or a radar, or an assumed one if its mount is not known."""
        return self.origins.get(topic, ASSUMED_ORIGIN)

    def merged(self, kind: str) -> NDArray:
        """Return the clouds of all sensors of one kind as one (N, 3) array."""
        clouds = [cloud for cloud in getattr(self, _FIELD_BY_KIND[kind]).values() if cloud is not None]
        if len(clouds) == 1:
            return clouds[0]
        return np.concatenate([NO_POINTS, *clouds])

    def moved(self, matrix: NDArray) -> Self:
        """Return the frame with all data transformed by a 4 x 4 matrix. `pose` is of `frame_id`, and stays."""
        moved_data = {topic: _move_data(data, matrix) for topic, data in self.sensors.items()}
        origins = {topic: matrix[:3] @ [*origin, 1] for topic, origin in self.origins.items()}
        return replace(self.having(moved_data), origins=origins)

    def without(self, topics: Collection[str]) -> Self:
        """Return the frame as if those sensors had given nothing."""
        return self.having(dict.fromkeys(topics))

    def having(self, data_by_topic: Mapping[str, SensorData]) -> Self:
        """Return the frame with those sensors' data replaced. A topic that is not in the frame is ignored."""
        changes: dict[str, Any] = {}
        for name in _FIELD_BY_KIND.values():
            changes[name] = {topic: data_by_topic.get(topic, data) for topic, data in getattr(self, name).items()}
        return replace(self, **changes)

    def published[Box: Detection](self, detections: list[Box]) -> list[Box]:
        """Transform detections from the ground frame into `frame_id`."""
        if self.ground_from_frame is None:
            return detections
        return moved(detections, self.frame_from_ground)

    def levelled[Box: Detection](self, detections: list[Box]) -> list[Box]:
        """Transform detections from `frame_id` into the ground frame."""
        if self.ground_from_frame is None:
            return detections
        return moved(detections, self.ground_from_frame)


# The name of the field of `Frame` that holds each kind of sensor's data.
_FIELD_BY_KIND = {entry.metadata["kind"]: entry.name for entry in fields(Frame) if "kind" in entry.metadata}


def _move_data(data: SensorData, matrix: NDArray) -> SensorData:
    if isinstance(data, Image):
        return data.moved(matrix)
    return None if data is None else move_points(data, matrix)


def move_points(points: NDArray, matrix: NDArray) -> NDArray:
    """Transform (N, 3) points by a 4 x 4 matrix."""
    return cv2.transform(points[:, None], matrix[:3])[:, 0] if len(points) else points


@dataclass(frozen=True)
class Labels:
    """One frame's ground-truth boxes."""

    names: tuple[str, ...]  # each box's class
    boxes: NDArray  # (N, 7): centre x, y, z, length, width, height, yaw
    ids: tuple[str, ...] | None = None  # each box's track id, if the labels have them

    def moved(self, matrix: NDArray) -> Self:
        """Return the labels transformed by a 4 x 4 matrix."""
        return replace(self, boxes=move_boxes(self.boxes, matrix))


def move_boxes(boxes: NDArray, matrix: NDArray) -> NDArray:
    """Transform (N, 7) boxes by a 4 x 4 matrix. They stay upright."""
    centres = boxes[:, :3] @ matrix[:3, :3].T + matrix[:3, 3]
    sizes = boxes[:, 3:6]
    yaws = boxes[:, 6]
    headings = np.c_[np.cos(yaws), np.sin(yaws)] @ matrix[:2, :2].T
    return np.c_[centres, sizes, np.arctan2(headings[:, 1], headings[:, 0])]


@dataclass(frozen=True)
class Detection:
    """One detected object, as a 3D box in its result's `frame_id`.

    Args:
        center: The x, y and z of the box's centre.
        size: The length, width and height.
        yaw: The heading, from x towards y.
        scores: The probability of each class, `unknown` included, with the highest first.
        covariance: The xx, xy and yy of the centre, in m².
        uncertainty: The uncertainty at this place of each sensor that sees it, by topic, from 0 to 1.
        orientation: The quaternion x, y, z, w, where the frame's z is not up. None if `yaw` is the whole rotation.
        velocity: The x and y of its velocity over the ground, along the frame's axes, in m/s, if the model gives one.
        velocity_covariance: The xx, xy and yy of that velocity, in m²/s², if the model gives them.

    Example:
        for detection in result.detections or []:
            name, score = detection.best
            print(name, score, detection.center)
    """

    center: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float
    scores: dict[str, float]
    covariance: tuple[float, float, float]
    uncertainty: dict[str, float]
    orientation: tuple[float, ...] | None = None
    velocity: tuple[float, float] | None = None
    velocity_covariance: tuple[float, float, float] | None = None

    @property
    def box(self) -> NDArray:
        """The (7,) centre, size and yaw, as in `Labels.boxes`."""
        return np.array([*self.center, *self.size, self.yaw])

    @property
    def best(self) -> tuple[str, float]:
        """The most probable class, and its score."""
        return next(iter(self.scores.items()))

    @property
    def quaternion(self) -> tuple[float, ...]:
        """The box's rotation as x, y, z, w, whether or not it is upright."""
        return self.orientation or yaw_quaternion(self.yaw)


@dataclass(frozen=True, kw_only=True)
class Track(Detection):
    """One object that is followed from frame to frame. `uncertainty` is that of its latest detection.

    Args:
        id: A number that stays with the object, and is never given to another.
        velocity, velocity_covariance: As in a `Detection`, but never None.
        is_relative: Whether there is no odometry, so that the velocity is relative to the vehicle.
        unseen_s: The time since it was last detected, which is 0 if it was detected in this frame.

    Example:
        for track in result.tracks or []:
            print(track.id, track.best, track.center, track.velocity)
    """

    id: int
    velocity: tuple[float, float] = field()  # so that it inherits no default
    velocity_covariance: tuple[float, float, float] = field()
    is_relative: bool = False
    unseen_s: float = 0.0


def box_with[Box: Detection](box: Box, **changes: Any) -> Box:
    """Return what `dataclasses.replace` would, several times faster. A frame may have hundreds of boxes."""
    changed = object.__new__(type(box))
    vars(changed).update(vars(box), **changes)
    return changed


def moved[Box: Detection](detections: Sequence[Box], matrix: NDArray) -> list[Box]:
    """Transform detections by a 4 x 4 matrix, all at once."""
    if not detections:
        return []
    rotation = matrix[:3, :3]
    centres = np.array([box.center for box in detections]) @ rotation.T + matrix[:3, 3]
    covariances = _rotate_covariances(np.array([box.covariance for box in detections]), rotation[:2, :2])
    quaternions = compose_quaternions(to_quaternion(rotation), np.array([box.quaternion for box in detections]))
    yaws = yaw_of(quaternions)
    upright = np.square(quaternions[:, :2]).sum(1) < MAX_UPRIGHT_TILT
    orientations = [
        None if is_upright else tuple(xyzw)
        for xyzw, is_upright in zip(quaternions.tolist(), upright.tolist(), strict=True)
    ]
    rows = zip(detections, centres.tolist(), yaws.tolist(), covariances.tolist(), orientations, strict=True)
    boxes = [
        box_with(box, center=tuple(centre), yaw=yaw, covariance=tuple(covariance), orientation=orientation)
        for box, centre, yaw, covariance, orientation in rows
    ]
    return _rotate_velocities(boxes, rotation[:2, :2])


def _rotate_velocities[Box: Detection](boxes: list[Box], rotation: NDArray) -> list[Box]:
    """Rotate the boxes' velocities and their covariances, where they have any, by a 2 x 2 matrix."""
    if not any(box.velocity for box in boxes):
        return boxes
    velocities = np.array([box.velocity or (0, 0) for box in boxes]) @ rotation.T
    covariances = _rotate_covariances(np.array([box.velocity_covariance or (0, 0, 0) for box in boxes]), rotation)
    return [
        box_with(
            box,
            velocity=tuple(velocity) if box.velocity else None,
            velocity_covariance=tuple(covariance) if box.velocity_covariance else None,
        )
        for box, velocity, covariance in zip(boxes, velocities.tolist(), covariances.tolist(), strict=True)
    ]


def _rotate_covariances(covariances: NDArray, rotation: NDArray) -> NDArray:
    """Rotate (N, 3) rows of xx, xy and yy by a 2 x 2 matrix."""
    matrices = covariances[:, [[0, 1], [1, 2]]]
    rotated = rotation @ matrices @ rotation.T
    return rotated[:, [0, 0, 1], [0, 1, 1]]


@dataclass(frozen=True)
class SensorHealth:
    """How far one sensor can be trusted in one frame. The defaults describe a missing sensor.

    Args:
        uncertainty: How unlike a nominal sensor it looks, from 0 to 1. It is not a probability.
        weight: The mean factor by which its features were scaled before fusion.
        state: "ok", "degraded" or "missing". The first two follow the uncertainty over several frames.
        context: The fitted context that its features most resemble, or else "day" or "night" by the cameras' light.
        patches: The (rows, columns) uncertainty by region: over a camera's cylindrical image, or by a lidar's or a
            radar's azimuth sectors.
        cause: An explanation for a person, where more than the state is known.
        fault: The kind of fault. It is `unfamiliar` where only the gate objects, and None if the sensor is ok.
        over_image: Whether a camera's patches lie over its whole image, in place of the cylindrical one.
        is_severe: Whether it is degraded, and its uncertainty has reached the setting `error_uncertainty`.

    Example:
        health = result.sensors["/lidar/points"]
        if health.state != "ok":
            print(health.state, health.uncertainty, health.cause)
    """

    uncertainty: float = 1.0
    weight: float = 0.0
    state: State = "missing"
    context: str | None = None
    patches: NDArray | None = field(default=None, compare=False)
    cause: str | None = None
    over_image: bool = False
    fault: Fault | None = None
    is_severe: bool = False

    @property
    def has_named_fault(self) -> bool:
        """Whether it is degraded by a fault that a check has found, and not only unfamiliar to its gate."""
        return self.state == "degraded" and self.fault != "unfamiliar"


@dataclass(frozen=True)
class GateOutput:
    """One gate's output for one sensor in one frame. Fitting learns from these."""

    topic: str
    gate: str
    reading: NDArray  # a row with the columns of `hdc.spec`
    fault_features: NDArray | None = None  # (C, patch rows, patch columns), if the model has them among its outputs
    returns: NDArray | None = None  # a lidar's number of returns in each sector


@dataclass(frozen=True)
class Result:
    """What `Pipeline.process` makes of one frame.

    Args:
        stamp_ns: The frame's stamp.
        frame_id: The coordinate frame of the detections.
        detections: The detected objects. Empty if none were found. None if none were looked for: no sensor was
            usable, detection is turned off, or the task finds no boxes.
        sensors: The health of every sensor of the rig, by topic.
        latency_ms: The time that each stage took, by its name.
        usable: Whether a camera or a lidar gave data.
        prediction: The output of a task that finds no boxes, such as a segmenter.
        gates: The gates' raw outputs, from which `sensors` was derived.
        tracks: The objects that are followed from frame to frame. They outlast a short outage of the sensors. None if
            no boxes were looked for and no track is left.
        scene: Obstacles, free space and visibility. None for a model that finds no boxes, such as a segmenter.

    Example:
        result = Pipeline().process(frame)
        degraded = [topic for topic, health in result.sensors.items() if health.state == "degraded"]
        print(degraded, result.detections)
    """

    stamp_ns: int
    frame_id: str
    detections: list[Detection] | None
    sensors: dict[str, SensorHealth]
    latency_ms: dict[str, float] = field(default_factory=dict)
    usable: bool = True
    prediction: Any = None
    gates: Sequence[GateOutput] = field(default=(), compare=False, repr=False)
    tracks: list[Track] | None = None
    scene: Scene | None = field(default=None, compare=False, repr=False)
