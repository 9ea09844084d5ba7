"""The demo's bag: a simulated street on which first the camera and then the lidar fails."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from hyperdum_ros.data.bag_writer import bag_writer
from hyperdum_ros.data.corruptions import fog, overexpose
from hyperdum_ros.data.recorder import mounts, records
from hyperdum_ros.data.simulation import CAMERA_TOPIC, LIDAR_POSITION, LIDAR_TOPIC, simulate

FRAMES = 100
BLINDED, FOGGED = (0.22, 0.42), (0.62, 0.82)  # shares of the drive


def write_demo_bag(path: Path, frames: int = FRAMES) -> None:
    rng = np.random.default_rng(0)
    with bag_writer(path) as write:
        for index, (frame, labels) in enumerate(
            tqdm(simulate(0, frames), "simulating", frames, unit="frame", leave=False, disable=None)
        ):
            if index == 0:
                write(*mounts(frame, LIDAR_POSITION))
            if BLINDED[0] <= index / frames < BLINDED[1] and (image := frame.images[CAMERA_TOPIC]):
                frame.images[CAMERA_TOPIC] = replace(image, pixels=overexpose(image.pixels, 0.85, rng))
            if FOGGED[0] <= index / frames < FOGGED[1]:
                frame.scans[LIDAR_TOPIC] = fog(frame.points, 0.8, rng)
            for record in records(frame, labels, LIDAR_POSITION):
                write(*record)
