"""A driver that sends one frame again and again, under new stamps. A live sensor's noise never repeats."""

from typing import TypeGuard

import cv2
import numpy as np
from numpy.typing import NDArray

from hyperdum_ros.frame import Frame
from hyperdum_ros.sensors.streams import MAX_SKEW_NS

TOLERANCE = 1e-4  # a scan may have been moved since, by odometry, and so rounded otherwise
SAMPLES = 32  # of a scan's points, and along each side of an image


class Repeats:
    def __init__(self) -> None:
        self._first: dict[str, tuple[int, NDArray]] = {}  # each sensor's latest mark, and when that first came

    def screen(self, frame: Frame) -> tuple[Frame, set[str]]:
        """The frame without its frozen sensors, and their topics. All stay if none would be left, as in a simulator."""
        marks = {topic: _scan_mark(scan) for topic, scan in (frame.scans | frame.radars).items() if _has_detail(scan)}
        marks |= {topic: _image_mark(image.pixels) for topic, image in frame.images.items() if image}
        frozen = {topic for topic, mark in marks.items() if self._is_frozen(topic, mark, frame.stamp_ns)}
        screened = frame.without(frozen) if frozen else frame
        return screened if screened.usable else frame, frozen

    def _is_frozen(self, topic: str, mark: NDArray, stamp_ns: int) -> bool:
        first_ns, first = self._first.get(topic, (stamp_ns, mark[:0]))
        alike = first.shape == mark.shape and np.abs(first - mark).max() < TOLERANCE
        if not alike or stamp_ns < first_ns:
            self._first[topic] = stamp_ns, mark
        return alike and stamp_ns - first_ns > 2 * MAX_SKEW_NS  # sooner, one message may have served two frames


def _has_detail(cloud: NDArray | None) -> TypeGuard[NDArray]:
    """A parked radar may well report its few targets alike again."""
    return cloud is not None and len(cloud) >= SAMPLES


def _scan_mark(scan: NDArray) -> NDArray:
    """What no rigid motion changes: its size, the spread of all its points, and the distances between some."""
    spread = np.square(cv2.meanStdDev(scan[:, None])[1]).sum()
    return np.r_[len(scan), spread, np.linalg.norm(np.diff(scan[:: len(scan) // SAMPLES + 1], axis=0), axis=1)]


def _image_mark(pixels: NDArray) -> NDArray:
    """The sum of all its pixels, and some of them. A blank image is like no other: it is for the gate to judge."""
    some = pixels[:: len(pixels) // SAMPLES + 1, :: pixels.shape[1] // SAMPLES + 1].ravel()
    return np.r_[cv2.sumElems(pixels), some if some.min() < some.max() else np.nan]
