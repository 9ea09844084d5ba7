"""The public benchmarks' ways of scoring, one file each."""

from hyperdum_ros.evaluation.scoring.protocols.aimotive import AIMOTIVE
from hyperdum_ros.evaluation.scoring.protocols.kitti import KITTI
from hyperdum_ros.evaluation.scoring.protocols.nuscenes import NUSCENES

OWN = "hyperdum"
PROTOCOLS = {"kitti": KITTI, "nuscenes": NUSCENES, "aimotive": AIMOTIVE}
