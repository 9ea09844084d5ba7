"""fault_table.py BAG...: how each made-up fault moves its sensor's uncertainty and weight, as a Markdown table."""

import sys
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from hyperdum_ros.data.bag import open_bag
from hyperdum_ros.data.corruptions import CAMERA_FAULTS, LIDAR_FAULTS
from hyperdum_ros.data.recording import Recording
from hyperdum_ros.pipeline import Pipeline
from hyperdum_ros.settings import Settings

SEVERITIES, EVERY = (0, 1 / 3, 2 / 3, 1), 8  # frames

pipeline, rng, readings = Pipeline(), np.random.default_rng(0), defaultdict(list)
for path in sys.argv[1:]:
    with open_bag(Path(path)) as bag:
        recording = Recording(bag, Settings(), pipeline.model.card.layout.strip_width)
        for frame in map(recording.intake.decode, islice(recording, 0, None, EVERY)):
            lidar, (camera, image) = next(iter(frame.scans)), next(iter(frame.images.items()))
            for name, fault in (CAMERA_FAULTS | LIDAR_FAULTS).items():
                for severity in SEVERITIES:
                    if name in LIDAR_FAULTS:
                        topic, change = lidar, {"scans": {lidar: fault(frame.points, severity, rng)}}
                    else:
                        topic, change = (
                            camera,
                            {"images": {camera: replace(image, pixels=fault(image.pixels, severity, rng))}},
                        )
                    health = pipeline.process(replace(frame, **change)).sensors[topic]
                    readings[name, severity].append((health.uncertainty, health.weight, health.uncertainty > 0.5))
print("| Fault | Clean | Severity 1/3 | 2/3 | 1 |\n|---|---|---|---|---|")
for name in CAMERA_FAULTS | LIDAR_FAULTS:
    cells = ("{:.2f} / {:.2f} / {:.0%}".format(*np.mean(readings[name, severity], 0)) for severity in SEVERITIES)
    print(f"| {name} | {' | '.join(cells)} |")
